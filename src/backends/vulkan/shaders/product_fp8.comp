#version 460
#extension GL_EXT_float_e4m3 : require

#define Operand floate4m3_t
#define OPERAND_BYTES 1
#include "product_cooperative.glsl"
