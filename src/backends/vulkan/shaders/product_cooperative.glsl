// The matrix product for many tokens, on cooperative matrices (tensor cores). The operands are the weights'
// codes and the rounded inputs from pack_operands.comp, and the scales of both are applied to the f32 sums.
// The including file defines the type Operand, and OPERAND_BYTES.

#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require

#include "product.glsl"

layout(constant_id = 1) const uint kSide = 16;  // of the device's cooperative matrices
layout(local_size_x_id = 2) in;                 // four subgroups, two by two

// Each subgroup computes kAcross by kDown cooperative matrices (fragments) of the workgroup's tile.
const uint kAcross = 4, kDown = 2;
const uint kTileRows = 2 * kAcross * kSide, kTileTokens = 2 * kDown * kSide;

// Shared memory is addressed in pieces of 16 bytes. Each line has one spare piece, to avoid bank conflicts.
const uint kPieceCols = 16 / OPERAND_BYTES;
const uint kStepPieces = kStepCols / kPieceCols;
const uint kLine = kStepPieces + 1;

const int kByRows = gl_CooperativeMatrixLayoutRowMajor, kByColumns = gl_CooperativeMatrixLayoutColumnMajor;

#define Inputs coopmat<Operand, gl_ScopeSubgroup, kSide, kSide, gl_MatrixUseA>
#define Weights coopmat<Operand, gl_ScopeSubgroup, kSide, kSide, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, kSide, kSide, gl_MatrixUseAccumulator>

shared uvec4 weights[kTileRows * kLine];
shared uvec4 inputs[kTileTokens * kLine];
shared float token_scales[kTileTokens];
shared uint input_rows[kTileTokens];
shared float fragments[4 * kSide * kSide];  // one for each subgroup

// Whether each group's sums are scaled as the group ends, and whether the token's scale is applied there too.
#ifdef BLOCKS
const bool kScalesGroups = true, kScalesTokens = false;
shared vec2 run_scales[2][kTileRows];  // the scale and the offset of each row's two runs
#else
const bool kScalesGroups = kIsScaled, kScalesTokens = kIsScaled;
shared float row_scales[kTileRows];

// Whether the scales are applied to the codes rather than to the sums. That is so for NVFP4, whose groups are
// narrower than kStepCols, but whose scaled codes are exact in f16.
bool scales_codes(Matrix m) { return kCodes == kE2M1 && m.group_cols == kRunCols; }
#endif

// Each thread's share of the next kStepCols columns, which it prefetches into registers while the current
// columns are multiplied.
const uint kOwnRuns = (2 * kTileRows + gl_WorkGroupSize.x - 1) / gl_WorkGroupSize.x;
const uint kOwnPieces = (kStepPieces * kTileTokens + gl_WorkGroupSize.x - 1) / gl_WorkGroupSize.x;
Run runs[kOwnRuns];
uvec4 pieces[kOwnPieces];
float piece_scales[kOwnPieces];

// Returns the item that this thread loads in this turn. With more threads than items, some load the same
// item.
uint item_of(uint turn, uint items) { return (gl_LocalInvocationIndex + turn * gl_WorkGroupSize.x) % items; }

void fetch(Matrix m, uint column) {
  [[unroll]] for (uint turn = 0; turn < kOwnRuns; ++turn) {
    const uint i = item_of(turn, 2 * kTileRows), row = gl_WorkGroupID.y * kTileRows + i % kTileRows;
    runs[turn] = load_run(m, min(row, m.rows - 1), column / kRunCols + i / kTileRows);
  }
  const uint first = gl_WorkGroupID.z * m.cols + column;
  [[unroll]] for (uint turn = 0; turn < kOwnPieces; ++turn) {
    const uint i = item_of(turn, kStepPieces * kTileTokens), row = input_rows[i / kStepPieces];
    pieces[turn] = WordQuads(row_address(x, row)).at[first / kPieceCols + i % kStepPieces];
    piece_scales[turn] = Floats(input_scales).at[row * ceil_div(x.width, input_group) + first / input_group];
  }
}

void stage(Matrix m) {
  [[unroll]] for (uint turn = 0; turn < kOwnRuns; ++turn) {
    const uint i = item_of(turn, 2 * kTileRows), row = i % kTileRows, half_step = i / kTileRows;
#ifdef BLOCKS
    run_scales[half_step][row] = scale_and_offset(runs[turn]);
    const float unit = 1;
#else
    const float scale = kIsScaled ? scale_of(m, runs[turn]) : 1.0;
    if (half_step == 0) row_scales[row] = (scales_codes(m) ? 1 : scale) * m.factor;
    const float unit = code_unit() * (scales_codes(m) ? scale : 1);
#endif
#if OPERAND_BYTES == 1
    weights[row * kLine + half_step] = runs[turn].words[0];
#else
    [[unroll]] for (uint piece = 0; piece < 2; ++piece) {
      const vec4 low = unit * codes_of(m, runs[turn], 2 * piece);
      const vec4 high = unit * codes_of(m, runs[turn], 2 * piece + 1);
      weights[row * kLine + 2 * half_step + piece] =
          uvec4(packHalf2x16(low.xy), packHalf2x16(low.zw), packHalf2x16(high.xy), packHalf2x16(high.zw));
    }
#endif
  }
  [[unroll]] for (uint turn = 0; turn < kOwnPieces; ++turn) {
    const uint i = item_of(turn, kStepPieces * kTileTokens), token = i / kStepPieces, piece = i % kStepPieces;
    inputs[token * kLine + piece] = pieces[turn];
    if (piece == 0) token_scales[token] = piece_scales[turn];
  }
}

void main() {
  const Job job = open_job(kTileTokens);
  if (job.count == 0) return;
  const Matrix m = job.matrix;
  open_matrix(m);
  const uint own_row = gl_SubgroupID % 2 * kAcross * kSide, own_token = gl_SubgroupID / 2 * kDown * kSide;
  const uint own_fragment = gl_SubgroupID * kSide * kSide;

  for (uint i = gl_LocalInvocationIndex; i < kTileTokens; i += gl_WorkGroupSize.x)
    input_rows[i] = slot_of(job, i) / slots_per_input;
  // Which elements of a cooperative matrix a thread holds is up to the device. Loading a matrix of element
  // indices reveals the mapping.
  for (uint i = gl_LocalInvocationIndex; i < kSide * kSide; i += gl_WorkGroupSize.x) fragments[i] = float(i);
  barrier();
  Sums places;
  coopMatLoad(places, fragments, 0, kSide, kByRows);

  Sums sums[kDown * kAcross], totals[kDown * kAcross];
  [[unroll]] for (uint f = 0; f < kDown * kAcross; ++f) sums[f] = totals[f] = Sums(0);
#ifdef BLOCKS
  // A row's offset multiplies the sum of a token's inputs, which a product with a matrix of ones gives.
  Sums input_sums[kDown];
  [[unroll]] for (uint t = 0; t < kDown; ++t) input_sums[t] = Sums(0);
#endif
  fetch(m, 0);
  for (uint column = 0; column < m.cols; column += kStepCols) {
    const uint next = column + kStepCols;
    stage(m);
    barrier();
    fetch(m, min(next, m.cols - kStepCols));
    [[dont_unroll]]
    for (uint piece = 0; piece < kStepPieces && own_token < job.count; piece += kSide / kPieceCols) {
      Inputs a[kDown];
      [[unroll]] for (uint t = 0; t < kDown; ++t)
        coopMatLoad(a[t], inputs, (own_token + t * kSide) * kLine + piece, kLine, kByRows);
      [[unroll]] for (uint r = 0; r < kAcross; ++r) {
        Weights b;
        coopMatLoad(b, weights, (own_row + r * kSide) * kLine + piece, kLine, kByColumns);
        [[unroll]] for (uint t = 0; t < kDown; ++t)
          sums[t * kAcross + r] = coopMatMulAdd(a[t], b, sums[t * kAcross + r]);
      }
#ifdef BLOCKS
      [[unroll]] for (uint t = 0; t < kDown; ++t) {
        if (kHasMinimums) input_sums[t] = coopMatMulAdd(a[t], Weights(1), input_sums[t]);
      }
      if ((piece * kPieceCols + kSide) % kScaleCols != 0) continue;
      [[unroll]] for (uint f = 0; f < kDown * kAcross; ++f) {
        [[unroll]] for (int e = 0; e < places.length(); ++e) {
          const uint row = own_row + f % kAcross * kSide + uint(places[e]) % kSide;
          const vec2 line = run_scales[piece * kPieceCols / kRunCols][row];
          totals[f][e] += sums[f][e] * line.x + (kHasMinimums ? input_sums[f / kAcross][e] * line.y : 0);
        }
        sums[f] = Sums(0);
      }
      [[unroll]] for (uint t = 0; t < kDown; ++t) input_sums[t] = Sums(0);
#endif
    }
#ifndef BLOCKS
    const bool ends_group =
        next == m.cols || (kIsScaled && !scales_codes(m) && group_of(m, next) != group_of(m, column)) ||
        (kCodes == kE4M3 && next % input_group == 0);
    if (kIsScaled && ends_group) {
      [[unroll]] for (uint f = 0; f < kDown * kAcross; ++f) {
        [[unroll]] for (int e = 0; e < places.length(); ++e) {
          const uint place = uint(places[e]);
          totals[f][e] += sums[f][e] * row_scales[own_row + f % kAcross * kSide + place % kSide] *
                          token_scales[own_token + f / kAcross * kSide + place / kSide];
        }
        sums[f] = Sums(0);
      }
    }
#endif
    barrier();
  }

  [[dont_unroll]] for (uint f = 0; f < kDown * kAcross; ++f) {
    [[unroll]] for (uint held = 0; held < kDown * kAcross; ++held) {
      if (held != f) continue;
      Sums fragment = totals[held];
      if (!kScalesGroups) fragment = sums[held];
      coopMatStore(fragment, fragments, own_fragment, kSide, kByRows);
    }
    barrier();
    for (uint i = gl_SubgroupInvocationID; i < kSide * kSide; i += gl_SubgroupSize) {
      const uint token = own_token + f / kAcross * kSide + i / kSide;
      const uint row = gl_WorkGroupID.y * kTileRows + own_row + f % kAcross * kSide + i % kSide;
      finish(job, token, row, fragments[own_fragment + i] * (kScalesTokens ? 1 : token_scales[token]));
    }
    barrier();
  }
}
