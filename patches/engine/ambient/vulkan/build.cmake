# Compiles the shaders into the library ambient-vulkan, which needs nothing of llama.cpp.
find_package(Vulkan COMPONENTS glslc REQUIRED)
set(compiled_shaders ${CMAKE_CURRENT_BINARY_DIR}/ambient-shaders)
file(GLOB shader_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/shaders/*.comp)
set(shader_header "#pragma once\n#include \"ambient/vulkan/device.h\"\nnamespace ambient::vulkan::shaders {\n")
set(shader_outputs)
foreach (source ${shader_sources})
    get_filename_component(name ${source} NAME_WE)
    string(MAKE_C_IDENTIFIER ${name} identifier)
    set(output ${compiled_shaders}/${name}.inc)
    # Drivers optimise for themselves, and glslc's optimiser often lags behind its compiler.
    add_custom_command(
        OUTPUT ${output}
        COMMAND ${Vulkan_GLSLC_EXECUTABLE} --target-env=vulkan1.2 -Werror -mfmt=c -MD -MF ${output}.d ${source} -o ${output}
        DEPENDS ${source} DEPFILE ${output}.d VERBATIM)
    list(APPEND shader_outputs ${output})
    string(APPEND shader_header "inline constexpr uint32_t ${identifier}_code[] =\n#include \"${name}.inc\"\n;\n"
           "inline constexpr shader ${identifier} = {\"${name}\", ${identifier}_code, sizeof ${identifier}_code};\n")
endforeach()
file(CONFIGURE OUTPUT ${compiled_shaders}/ambient-shaders.h CONTENT "${shader_header}}\n" @ONLY)

set(vulkan_sources device.cpp products.cpp record.cpp tiles.cpp)
list(TRANSFORM vulkan_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
add_library(ambient-vulkan STATIC ${vulkan_sources} ${shader_outputs})
set_target_properties(ambient-vulkan PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden UNITY_BUILD OFF)
target_compile_features(ambient-vulkan PUBLIC cxx_std_17)
target_include_directories(ambient-vulkan PUBLIC ${CMAKE_CURRENT_LIST_DIR}/../.. PRIVATE ${compiled_shaders})
target_link_libraries(ambient-vulkan PUBLIC Vulkan::Vulkan)

# The program that holds each shader against its CPU function. ggml-base gives those their conversions.
file(GLOB check_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/../cpu/*.cpp ${CMAKE_CURRENT_LIST_DIR}/../checks/vulkan/*.cpp)
find_package(Threads REQUIRED)
add_executable(ambient-check-shaders ${check_sources})
set_target_properties(ambient-check-shaders PROPERTIES UNITY_BUILD OFF)
target_link_libraries(ambient-check-shaders PRIVATE ambient-vulkan ggml-base Threads::Threads)
