// Checks every kernel against its CPU function, then times it.
#include "check-fusion.cuh"
#include "timings.cuh"

int main(int argc, char **argv) {
    const std::string mode = argc > 1 ? argv[1] : "all";
    if (mode == "tiles" && argc == 3 && std::atoi(argv[2]) > 0) {
        bench::print_tiles(std::atoi(argv[2]));
        return 0;
    }
    if (argc > 2 || (mode != "all" && mode != "check" && mode != "quick" && mode != "time")) {
        std::fprintf(stderr, "usage: %s [all | check | quick | time | tiles MULTIPROCESSORS]\n", argv[0]);
        return 2;
    }
    cudaDeviceProp properties;
    bench::require(cudaGetDeviceProperties(&properties, 0));
    std::printf("%s, %d multiprocessors, random data\n", properties.name, properties.multiProcessorCount);
    if (mode != "time") {
        const bool quick = mode == "quick";
        for (const bench::check_group &group : bench::common_checks) {
            group.run(quick);
        }
        bench::check_halves(1024, 1);
        bench::check_halves(5120, 5);
        bench::check_dense_products(quick);
        bench::check_fusions(quick);
        std::printf("%d passed, %d failed\n", bench::passed, bench::failed);
    }
    if (bench::failed == 0 && (mode == "all" || mode == "time")) {
        bench::timings().run();
    }
    return bench::failed != 0;
}
