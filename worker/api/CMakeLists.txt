# libparamux. Its soname changes only if the API ever breaks.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(px_api OBJECT ${sources})
target_link_libraries(px_api PUBLIC px_worker)

add_library(paramux SHARED $<TARGET_OBJECTS:px_api>)
target_link_libraries(paramux PRIVATE px_worker)
target_link_options(paramux PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)
target_include_directories(paramux INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
set_target_properties(paramux PROPERTIES SOVERSION 1 PUBLIC_HEADER ${CMAKE_CURRENT_SOURCE_DIR}/paramux.h
                                         LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
