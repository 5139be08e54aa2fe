#version 460
// For a device with an instruction for the dot product of four bytes.
#extension GL_EXT_integer_dot_product : require
#include "common.glsl"

int dot_of_bytes(int a, int b) { return dotPacked4x8EXT(a, b); }

#include "matvec.glsl"
