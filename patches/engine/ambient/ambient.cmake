# Adds the engine's sources to llama.cpp's targets. The tree's CMakeLists.txt includes this once they are defined.
set(AMBIENT_DIR ${CMAKE_CURRENT_LIST_DIR})
get_filename_component(AMBIENT_TREE ${AMBIENT_DIR} DIRECTORY)

function(ambient_add target)
    if (TARGET ${target})
        list(TRANSFORM ARGN PREPEND ${AMBIENT_DIR}/)
        file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
        target_sources(${target} PRIVATE ${sources})
        # Some trees compile a target's sources as one, where the local names of two files would clash.
        set_property(SOURCE ${sources} TARGET_DIRECTORY ${target} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
    endif()
endfunction()

target_include_directories(llama PUBLIC $<BUILD_INTERFACE:${AMBIENT_TREE}>)
ambient_add(llama core/*.cpp cpu/*.cpp state/*.cpp graph/*.cpp draft/*.cpp cache/*.cpp)
# Some trees apply the chat template in the common library.
set(AMBIENT_PROMPTS api/prompt.cpp api/demand.cpp api/parsing.cpp)
file(GLOB_RECURSE AMBIENT_ROUTES CONFIGURE_DEPENDS RELATIVE ${AMBIENT_DIR} ${AMBIENT_DIR}/api/*.cpp)
list(REMOVE_ITEM AMBIENT_ROUTES ${AMBIENT_PROMPTS})
ambient_add(llama-common text/*.cpp server/flags.cpp server/discretion.cpp server/last-words.cpp ${AMBIENT_PROMPTS})
ambient_add(server-context cache/slots/*.cpp server/report.cpp server/requests/*.cpp ${AMBIENT_ROUTES})

if (TARGET llama-common)
    set(AMBIENT_CONSTRAIN "" CACHE PATH "The products of constrain/build.cmake, for a machine that cannot run it")
    set(built ${AMBIENT_CONSTRAIN})
    if (NOT AMBIENT_CONSTRAIN)
        set(built ${CMAKE_BINARY_DIR}/constrain/out)
        file(GLOB rust_sources CONFIGURE_DEPENDS ${AMBIENT_DIR}/constrain/src/*.rs ${AMBIENT_DIR}/constrain/*.in)
        add_custom_command(
            OUTPUT ${built}/libambient_constrain.a ${built}/ambient-grammar ${built}/rust-crates.txt
            COMMAND ${CMAKE_COMMAND} -DLINKER=${CMAKE_C_COMPILER} -DWORK=${CMAKE_BINARY_DIR}/constrain -DOUT=${built}
                    -P ${AMBIENT_DIR}/constrain/build.cmake
            DEPENDS ${rust_sources} ${AMBIENT_DIR}/constrain/build.cmake VERBATIM)
    endif()
    set(program ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/ambient-grammar)
    add_custom_command(
        OUTPUT ${program} ${CMAKE_BINARY_DIR}/licenses/rust-crates.txt
        COMMAND ${CMAKE_COMMAND} -E copy ${built}/ambient-grammar ${program}
        COMMAND ${CMAKE_COMMAND} -E copy ${built}/rust-crates.txt ${CMAKE_BINARY_DIR}/licenses/rust-crates.txt
        DEPENDS ${built}/libambient_constrain.a VERBATIM)
    add_custom_target(ambient-grammar DEPENDS ${program})
    install(PROGRAMS ${program} TYPE LIB)
    # With Ninja only the link waits for Cargo, so the files compile beside it, and `build --check` needs no Rust.
    if (NOT CMAKE_GENERATOR MATCHES Ninja)
        add_dependencies(llama-common ambient-grammar)
    endif()
    set_property(TARGET llama-common APPEND PROPERTY LINK_DEPENDS ${program})
    set_property(TARGET llama-common APPEND PROPERTY LINK_LIBRARIES ${built}/libambient_constrain.a ${CMAKE_DL_LIBS})
    target_link_options(llama-common PRIVATE LINKER:--gc-sections)
endif()

if (TARGET server-context)
    target_include_directories(server-context PRIVATE ${AMBIENT_TREE}/tools/server)
    # The JSON library is slow to optimise, and a request spends little time in these files.
    file(GLOB_RECURSE api_sources ${AMBIENT_DIR}/api/*.cpp ${AMBIENT_DIR}/text/constraint.cpp)
    set_property(SOURCE ${api_sources} TARGET_DIRECTORY llama-common server-context
                 APPEND PROPERTY COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU,Clang>:-O1>)
endif()

if (TARGET cpp-httplib)
    target_include_directories(cpp-httplib PRIVATE ${AMBIENT_TREE})
endif()

if (TARGET ggml-cuda)
    target_sources(ggml-cuda PRIVATE ${AMBIENT_DIR}/cuda/backend.cu)
    # For these two files alone, so that upstream's kernels keep their command lines and a compiler cache serves them.
    set_property(SOURCE ${AMBIENT_DIR}/cuda/backend.cu ${AMBIENT_TREE}/ggml/src/ggml-cuda/ggml-cuda.cu
                 TARGET_DIRECTORY ggml-cuda APPEND PROPERTY INCLUDE_DIRECTORIES ${AMBIENT_TREE})
endif()

if (TARGET ggml-vulkan)
    include(${AMBIENT_DIR}/vulkan/build.cmake)
    ambient_add(ggml-vulkan vulkan/backend.cpp)
    target_link_libraries(ggml-vulkan PRIVATE $<BUILD_INTERFACE:$<LINK_ONLY:ambient-vulkan>>)
    set_property(SOURCE ${AMBIENT_DIR}/vulkan/backend.cpp ${AMBIENT_TREE}/ggml/src/ggml-vulkan/ggml-vulkan.cpp
                 TARGET_DIRECTORY ggml-vulkan APPEND PROPERTY INCLUDE_DIRECTORIES ${AMBIENT_TREE})
    add_dependencies(llama ambient-check-shaders)
endif()
