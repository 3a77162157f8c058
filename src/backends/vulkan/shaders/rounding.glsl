// Rounding to FP8 and FP4, exactly as the reference back end does it.

const uint kUnrounded = 0, kFixedScale = 1, kLargestScale = 2, kPowerOfTwoScale = 3, kFp4 = 4;

struct Rounding {
  uint rule;
  uint group;
  float scale;
};
layout(buffer_reference, std430, buffer_reference_align = 4) readonly buffer Roundings { Rounding at[]; };

float high_half(float value) { return uintBitsToFloat(floatBitsToUint(value) & 0xFFFFF000u); }

// A GPU's division may be off by two ulps, which could change how a tie is rounded. So the quotient and the
// divisor are split into halves, whose products are exact, to find the remainder that corrects the quotient.
float divide(float a, float b) {
  precise float quotient = a / b;
  precise float q_high = high_half(quotient), q_low = quotient - q_high;
  precise float b_high = high_half(b), b_low = b - b_high;
  precise float remainder = a - q_high * b_high - q_high * b_low - q_low * b_high - q_low * b_low;
  precise float corrected = quotient + remainder / b;
  return isinf(quotient) ? quotient : corrected;
}

float power_of_two_from(float least) {
  return uintBitsToFloat((floatBitsToUint(least) + 0x7FFFFFu) & 0x7F800000u);
}

// Rounds to the nearest float with `fraction_bits` mantissa bits, ties to even, saturating at `largest`.
// Values below `least_normal` are rounded as subnormals.
float round_to(float value, float largest, float least_normal, float fraction_bits) {
  const uint sign_bit = floatBitsToUint(value) & 0x80000000u;
  const float magnitude = abs(value) > largest ? largest : abs(value);
  const float binade = max(uintBitsToFloat(floatBitsToUint(magnitude) & 0x7F800000u), least_normal);
  precise float rounder = binade * float(1u << uint(23 - fraction_bits));
  precise float rounded = magnitude + rounder - rounder;
  return uintBitsToFloat(floatBitsToUint(rounded) | sign_bit);
}

float scale_for(Rounding rounding, float largest) {
  if (rounding.rule == kFixedScale) return rounding.scale;
  if (rounding.rule == kLargestScale) return divide(largest, 448);
  if (rounding.rule == kFp4) return power_of_two_from(max(divide(largest, 6), 1.17549435e-38));
  return power_of_two_from(divide(max(largest, 1e-4), 448));
}

float code_for(Rounding rounding, float value, float scale) {
  if (scale == 0) return 0;
  const float scaled = divide(value, scale);
  return rounding.rule == kFp4 ? round_to(scaled, 6, 1, 1) : round_to(scaled, 448, 1.0 / 64, 3);
}
