# Builds this folder's library and program with Cargo, and gathers the licences of the crates in them. It is a script
# that ambient.cmake runs with LINKER, WORK and OUT set.
set(cargo cargo)
if (DEFINED ENV{CARGO})
    set(cargo $ENV{CARGO})
endif()

file(GLOB files RELATIVE ${CMAKE_CURRENT_LIST_DIR} ${CMAKE_CURRENT_LIST_DIR}/src/*.rs ${CMAKE_CURRENT_LIST_DIR}/*.in)
foreach (name ${files})
    string(REGEX REPLACE "\\.in$" "" real_name ${name})
    configure_file(${CMAKE_CURRENT_LIST_DIR}/${name} ${WORK}/${real_name} COPYONLY)
endforeach()

# This takes the place of the user's own flags, which may be for this processor alone.
set(ENV{CARGO_ENCODED_RUSTFLAGS} --cap-lints=allow)
execute_process(
    COMMAND ${cargo} build --release --locked --target-dir ${WORK}/target --message-format json-render-diagnostics
            --config "target.'cfg(all())'.linker='${LINKER}'"
    WORKING_DIRECTORY ${WORK} RESULT_VARIABLE status OUTPUT_VARIABLE messages)
if (NOT status EQUAL 0)
    message(FATAL_ERROR "Cargo failed to build the engine's grammar library: ${status}")
endif()
file(MAKE_DIRECTORY ${OUT})
foreach (name libambient_constrain.a ambient-grammar)
    configure_file(${WORK}/target/release/${name} ${OUT}/${name} COPYONLY)
    file(TOUCH ${OUT}/${name})
endforeach()

string(REGEX MATCHALL "\"manifest_path\":\"[^\"]*/Cargo.toml\"" manifests "${messages}")
list(TRANSFORM manifests REPLACE "^\"manifest_path\":\"(.*)/Cargo.toml\"$" "\\1" OUTPUT_VARIABLE crates)
list(REMOVE_DUPLICATES crates)
list(SORT crates)
file(WRITE ${OUT}/rust-crates.txt "")
foreach (crate ${crates})
    file(GLOB licences ${crate}/LICENSE* ${crate}/COPYING*)
    foreach (licence ${licences})
        file(RELATIVE_PATH title ${crate}/.. ${licence})
        file(READ ${licence} text)
        file(APPEND ${OUT}/rust-crates.txt "==== ${title}\n\n${text}\n")
    endforeach()
endforeach()
