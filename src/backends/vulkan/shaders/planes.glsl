// Reads a matrix whose codes, scales and zero points are in separate planes.

const bool kIsScaled = kCodes > kBf16;

// Sixteen columns of a row, still quantised. load_run() neither branches nor dequantises, so that several
// loads can be in flight.
struct Run {
  uvec4 words[4];
  uint scale_word, scale_shift;
  uint zero_word, zero_shift;
};

uint group_of(Matrix m, uint column) {
  uint group, low;
  umulExtended(column + kRunCols / 2, m.group_reciprocal, group, low);
  return min(group, m.groups - 1);
}

uint banded(uint row, uint item, uint items) {
  return (row / kBandRows * items + item) * kBandRows + row % kBandRows;
}

float code_unit() { return kCodes == kE4M3 ? kE4M3Unit : kCodes == kE2M1 ? kE2M1Unit : 1.0; }

float scale_of(Matrix m, Run run) {
  const uint bits = run.scale_word >> run.scale_shift;
  const float half_scale = unpackHalf2x16(bits).x, e4m3_scale = kE4M3Unit * two_e4m3(bits).x;
  float scale = uintBitsToFloat(bits << (m.scale_type == kBf16 ? 16 : 0));
  scale = mix(scale, uintBitsToFloat((bits & 255) << 23), m.scale_type == kE8M0);
  scale = mix(scale, half_scale, m.scale_type == kF16);
  scale = mix(scale, e4m3_scale, m.scale_type == kE4M3);
  return mix(scale, 1.0, m.scales == 0);
}

Run load_run(Matrix m, uint row, uint index) {
  const uint bytes = kCodes == kF32 ? 64 : kCodes <= kBf16 ? 32 : kCodes <= kU8 ? 16 : kCodes == kU2 ? 4 : 8;
  const Address band = m.codes + Address(row / kBandRows) * (m.cols * bytes);
  const uint lane = row % kBandRows;
  Run run;
  if (bytes == 4) {
    run.words[0].x = Words(band).at[index * kBandRows + lane];
  } else if (bytes == 8) {
    run.words[0].xy = WordPairs(band).at[index * kBandRows + lane];
  } else {
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      if (16 * i < bytes) run.words[i] = WordQuads(band).at[(index * bytes / 16 + i) * kBandRows + lane];
    }
  }
  // If the matrix has no scales or no zero points, the codes are read instead and ignored, which avoids a
  // branch.
  const uint group = group_of(m, index * kRunCols);
  if (kIsScaled) {
    const uint size = m.scale_type == kF32 ? 4 : m.scale_type <= kBf16 ? 2 : 1;
    const uint place = banded((row + m.scale_phase) / m.scale_rows, group, m.groups) * size;
    run.scale_word = Words(m.scales != 0 ? m.scales : m.codes).at[m.scales != 0 ? place / 4 : 0];
    run.scale_shift = place % 4 * 8;
  }
  if (kCodes == kU8 || kCodes == kU4 || kCodes == kU2) {
    const uint place = banded(row, group, m.groups);
    run.zero_word = Words(m.zeros != 0 ? m.zeros : m.codes).at[m.zeros != 0 ? place / 4 : 0];
    run.zero_shift = place % 4 * 8;
  }
  return run;
}

Run[2] load_step(Matrix m, uint row, uint step) {
  return Run[2](load_run(m, row, 2 * step), load_run(m, row, 2 * step + 1));
}

// Decodes four codes of a Run, minus the zero point, in units of code_unit(). `quad` must be a compile-time
// constant.
vec4 codes_of(Matrix m, Run run, uint quad) {
  if (kCodes == kF32) return uintBitsToFloat(run.words[quad]);
  if (kCodes <= kBf16) {
    const uvec2 pairs = quad % 2 == 0 ? run.words[quad / 2].xy : run.words[quad / 2].zw;
    if (kCodes == kF16) return vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y));
    return uintBitsToFloat(uvec4(pairs.x << 16, pairs.x & 0xFFFF0000u, pairs.y << 16, pairs.y & 0xFFFF0000u));
  }
  const uint bits = kCodes <= kU8 ? 8 : kCodes == kU2 ? 2 : 4;
  const uint word = run.words[0][quad * bits / 8] >> (4 * quad * bits % 32);
  if (kCodes == kE4M3) return vec4(two_e4m3(word), two_e4m3(word >> 8)).xzyw;
  if (kCodes == kE5M2)
    return vec4(unpackHalf2x16(word << 8 & 0xFF00FF00u), unpackHalf2x16(word & 0xFF00FF00u)).xzyw;
  if (kCodes == kE2M1) {
    const uint spread = (word & 0xFFu) | (word & 0xFF00u) << 8;
    return vec4(two_e2m1(spread), two_e2m1(spread >> 4)).xzyw;
  }
  const float zero = m.zero + float(m.zeros != 0 ? run.zero_word >> run.zero_shift & 255 : 0);
  precise vec4 codes = vec4(uvec4(word) >> (bits * uvec4(0, 1, 2, 3)) & ((1u << bits) - 1)) - zero;
  return codes;
}

vec4 weights_of(Matrix m, Run run, uint quad) {
  if (!kIsScaled) return codes_of(m, run, quad);
  precise vec4 weights = codes_of(m, run, quad) * (scale_of(m, run) * m.factor * code_unit());
  return weights;
}

// Only blocks.glsl needs these two.
void open_matrix(Matrix m) {}
float remaining_factor(Matrix m) { return 1; }
