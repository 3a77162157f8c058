if(TELQUEL_HAS_VULKAN)
  telquel_layer(backends USES telquel_program ${CMAKE_DL_LIBS} EXCLUDE "/cpu/builds/|/backends/vulkan/absent\\.cc$")
  telquel_embed_shaders(telquel_backends)
else()
  telquel_layer(backends USES telquel_program EXCLUDE "/cpu/builds/|/src/backends/vulkan/")
  target_sources(telquel_backends PRIVATE vulkan/absent.cc)
endif()

# One copy of the kernels per instruction set. No other file gets these flags.
function(telquel_kernel_build name)
  target_sources(telquel_backends PRIVATE cpu/builds/${name}.cc)
  # Unrolled tiles take minutes to compile under the sanitizers, so a debug build keeps its own level.
  set(level $<$<NOT:$<CONFIG:Debug>>:-O2>)
  set_source_files_properties(cpu/builds/${name}.cc PROPERTIES COMPILE_OPTIONS "${level};-fno-math-errno;${ARGN}")
endfunction()

telquel_kernel_build(portable)
if(TELQUEL_PORTABLE_ONLY)
  set_source_files_properties(cpu/isa.cc PROPERTIES COMPILE_DEFINITIONS TELQUEL_PORTABLE_ONLY)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  # GCC 12's own AVX-512 headers trip its warnings about uninitialised values.
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -Wno-uninitialized
      $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  telquel_kernel_build(avx2 ${avx2})
  telquel_kernel_build(avx2_vnni ${avx2} -mavxvnni)
  telquel_kernel_build(avx512 ${avx512})
  telquel_kernel_build(avx512_vnni ${avx512} -mavx512vnni)
  telquel_kernel_build(avx512_bf16 ${avx512} -mavx512bf16 -mavx512vbmi)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # GCC would otherwise hoist a tile's loads before it allocates registers, and run out of them.
  set(neon $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
  telquel_kernel_build(neon ${neon})
  telquel_kernel_build(neon_dotprod ${neon} -march=armv8.2-a+dotprod)
  telquel_kernel_build(neon_i8mm ${neon} -march=armv8.2-a+dotprod+i8mm)
  telquel_kernel_build(neon_bf16 ${neon} -march=armv8.2-a+bf16)
endif()
