// For an op with a thread for each value of its output. The including file declares Rows y, and defines
// element() after this.

layout(local_size_x = kThreads) in;

float element(uint row, uint column);

void main() {
  const uint row = gl_WorkGroupID.x, column = gl_WorkGroupID.y * kThreads + gl_LocalInvocationIndex;
  if (column < y.width) store(y, row, column, element(row, column));
}
