// Reductions over a workgroup of at most 64 subgroups. Every thread gets the result.

shared uint of_subgroup[64];

void share(uint bits) {
  barrier();
  if (subgroupElect()) of_subgroup[gl_SubgroupID] = bits;
  barrier();
}

float workgroup_sum(float value) {
  share(floatBitsToUint(subgroupAdd(value)));
  float sum = 0;
  for (uint i = 0; i < gl_NumSubgroups; ++i) sum += uintBitsToFloat(of_subgroup[i]);
  return sum;
}

float workgroup_max(float value) {
  share(floatBitsToUint(subgroupMax(value)));
  for (uint i = 0; i < gl_NumSubgroups; ++i) value = max(value, uintBitsToFloat(of_subgroup[i]));
  return value;
}

uint workgroup_max(uint value) {
  share(subgroupMax(value));
  for (uint i = 0; i < gl_NumSubgroups; ++i) value = max(value, of_subgroup[i]);
  return value;
}
