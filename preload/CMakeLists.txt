cmake_minimum_required(VERSION 3.18)
project(leakblame C)

option(LEAKBLAME_STRICT "Make warnings errors" OFF)
option(LEAKBLAME_CHECKED "Abort where a function's assumption about the lock fails" OFF)

# The Python that runs inside the target travels in the shim, so the target needs nothing installed.
set(inside ${CMAKE_CURRENT_SOURCE_DIR}/../profiler/leakblame/inside)
file(GLOB_RECURSE scripts RELATIVE ${inside} CONFIGURE_DEPENDS ${inside}/*.py)
set(embedded "")
foreach(script ${scripts})
  string(APPEND embedded
    "\".asciz \\\"${script}\\\"; .incbin \\\"${inside}/${script}\\\"; .byte 0\\n\"\n")
endforeach()
file(CONFIGURE OUTPUT embedded.c CONTENT
  "__asm__(\".section .rodata; .globl lb_embedded; .hidden lb_embedded; lb_embedded:\\n\"
  @embedded@ \".byte 0; .text\");\n" @ONLY)
list(TRANSFORM scripts PREPEND ${inside}/)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/embedded.c
  PROPERTIES OBJECT_DEPENDS "${scripts}")

# Lowest first. A layer calls only those before it, which test_builds.py checks.
set(layers core lookup hooks interpreter stack requests peaks rows holders start sampler wrap python cuda triton link attach http)
list(TRANSFORM layers APPEND /*.c OUTPUT_VARIABLE patterns)
file(GLOB all_sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS ${patterns})

set_source_files_properties(start/sanitizers.c PROPERTIES
  COMPILE_OPTIONS "-ffreestanding;-fno-stack-protector")

function(add_objects name attached selection pattern)
  set(sources ${all_sources} ${CMAKE_CURRENT_BINARY_DIR}/embedded.c)
  list(FILTER sources ${selection} REGEX "${pattern}")
  add_library(${name} OBJECT ${sources})
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  set_target_properties(${name} PROPERTIES
    C_STANDARD 11 C_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)
  target_compile_definitions(${name} PRIVATE
    _GNU_SOURCE LB_ATTACHED=${attached} LB_CHECKED=$<BOOL:${LEAKBLAME_CHECKED}>)
  # Without -fno-builtin the compiler may turn a wrapper into a call to itself. With unwind tables,
  # bad_alloc and thread cancellation can pass through. Aligned, a wrapper is fetched in one piece.
  target_compile_options(${name} PRIVATE
    -O2 -g -Wall -Wextra $<$<BOOL:${LEAKBLAME_STRICT}>:-Werror> -U_FORTIFY_SOURCE
    -fno-plt -falign-functions=64
    -fasynchronous-unwind-tables -fno-strict-aliasing -fno-delete-null-pointer-checks
    -fno-builtin-malloc -fno-builtin-calloc -fno-builtin-realloc -fno-builtin-free)
endfunction()

# The rest of its arguments are its objects.
function(add_shim name folder)
  add_library(${name} SHARED)
  target_link_options(${name} PRIVATE
    LINKER:-z,now,-z,nodelete,-z,defs,-Bsymbolic,--hash-style=both,-T,${CMAKE_CURRENT_SOURCE_DIR}/core/per_process.ld)
  # Before glibc 2.34, shm_open is in librt, which must be there to be passed on to.
  target_link_libraries(${name} PRIVATE ${ARGN} m dl pthread -Wl,--no-as-needed rt)
  install(TARGETS ${name} LIBRARY DESTINATION ${folder})
endfunction()

add_objects(preloaded 0 EXCLUDE "print_layout|^http/|^attach/|^link/imports")
add_objects(attached 1 EXCLUDE "print_layout|^http/|^wrap/(children|programs)|^start/sanitizers")
add_objects(http 0 INCLUDE "^http/")
add_shim(leakblame leakblame preloaded)
add_shim(leakblame-attach leakblame attached)
# A library of its own, so that without --mark-http no read or write passes through us. The shim
# is known by its file's name, so only the folder differs.
add_shim(leakblame-http leakblame/mark-http preloaded http)
set_target_properties(leakblame-http PROPERTIES OUTPUT_NAME leakblame LIBRARY_OUTPUT_DIRECTORY mark-http)

add_executable(launcher ../launcher/leakblame.c)
set_target_properties(launcher PROPERTIES OUTPUT_NAME leakblame)
target_compile_options(launcher PRIVATE -O2 -Wall -Wextra $<$<BOOL:${LEAKBLAME_STRICT}>:-Werror>)
if(SKBUILD)
  install(TARGETS launcher RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
endif()
