# libparamux-arrow.so, and copies of Apache Arrow's two libraries beside it. They come from the pyarrow
# wheel, since Debian does not package them. Without it, everything else is built.
set(wheel ${PROJECT_SOURCE_DIR}/build/arrow/pyarrow) # see scripts/install-arrow.sh
if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import pyarrow; print(pyarrow.__path__[0], end='')"
                  OUTPUT_VARIABLE wheel ERROR_QUIET)
endif()
set(PARAMUX_ARROW ${wheel} CACHE PATH "The folder of a pyarrow package, to read Parquet with")
file(GLOB libraries CONFIGURE_DEPENDS ${PARAMUX_ARROW}/libarrow.so.* ${PARAMUX_ARROW}/libparquet.so.*)
if(NOT PARAMUX_ARROW OR NOT libraries)
  message(NOTICE "This build will not read Parquet; scripts/install-arrow.sh adds what that needs.")
  return()
endif()

enable_language(CXX)
set(folder ${PROJECT_BINARY_DIR}/lib/paramux)
file(COPY ${libraries} DESTINATION ${folder})
list(TRANSFORM libraries REPLACE ".*/" "${folder}/")
add_library(paramux-arrow MODULE module.cc)
target_include_directories(paramux-arrow SYSTEM PRIVATE ${PARAMUX_ARROW}/include)
target_link_libraries(paramux-arrow PRIVATE ${libraries})
# Arrow's libraries are not instrumented, and the module does no work of its own.
target_compile_options(paramux-arrow PRIVATE -O1 -fno-sanitize=all)
target_link_options(paramux-arrow PRIVATE -fno-sanitize=all)
set_target_properties(paramux-arrow PROPERTIES CXX_STANDARD 20 CXX_VISIBILITY_PRESET hidden
                      LIBRARY_OUTPUT_DIRECTORY ${folder} INSTALL_RPATH "$ORIGIN"
                      BUILD_WITH_INSTALL_RPATH ON)

file(GLOB notices ${PARAMUX_ARROW}-*.dist-info/licenses/*)
install(TARGETS paramux-arrow DESTINATION ${module_destination})
install(FILES ${libraries} ${notices} DESTINATION ${module_destination})
