pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.c support/*.c)
add_executable(paramux-unit-tests ${unit_sources})
target_link_libraries(paramux-unit-tests PRIVATE px_worker PkgConfig::CRITERION)
