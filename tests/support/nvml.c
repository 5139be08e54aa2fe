// A stand-in for libnvidia-ml.so.1 with one card, described by FAKE_* environment variables.
#include <stdio.h>
#include <stdlib.h>

struct memory {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

static int copy(char *out, unsigned size, const char *text) {
    snprintf(out, size, "%s", text);
    return 0;
}

int nvmlInit_v2(void) { return atoi(getenv("FAKE_STATUS")); }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return copy(out, size, getenv("FAKE_DRIVER")); }
int nvmlDeviceGetUUID(void *card, char *out, unsigned size) { return copy(out, size, "GPU-0000-fake"); }
int nvmlDeviceGetName(void *card, char *out, unsigned size) { return copy(out, size, "Fake RTX"); }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = 1;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **card) {
    *card = card;
    return 0;
}

int nvmlDeviceGetCudaComputeCapability(void *card, int *major, int *minor) {
    *major = atoi(getenv("FAKE_ARCHITECTURE")) / 10;
    *minor = atoi(getenv("FAKE_ARCHITECTURE")) % 10;
    return 0;
}

int nvmlDeviceGetMemoryInfo_v2(void *card, struct memory *memory) {
    memory->total = memory->free = 24ull << 30;
    memory->reserved = memory->used = 0;
    return 0;
}
