pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.c support/*.c)
add_executable(paramux-unit-tests ${unit_sources})
target_link_libraries(paramux-unit-tests PRIVATE px_worker PkgConfig::CRITERION)
# For unit/test_steady_state.c.
foreach(allocator malloc calloc realloc reallocarray aligned_alloc strdup mmap)
  target_link_options(paramux-unit-tests PRIVATE LINKER:--wrap=${allocator})
endforeach()

add_executable(paramux-bench-hop bench/hop.c)
target_link_libraries(paramux-bench-hop PRIVATE px_comm)
