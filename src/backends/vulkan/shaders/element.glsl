// The main() of an element-wise op, with one thread per output element. The including file declares `Rows y`
// before the #include, and defines element() after it.

layout(local_size_x = kThreads) in;

float element(uint row, uint column);

void main() {
  const uint row = gl_WorkGroupID.x, column = gl_WorkGroupID.y * kThreads + gl_LocalInvocationIndex;
  if (column < y.width) store(y, row, column, element(row, column));
}
