// A stand-in for libnvidia-ml.so.1. FAKE_CARDS has a line for each card: its architecture, its free GiB and its name.
// A card of architecture 0 has fallen off the bus.
// FAKE_CLOCKS has how busy every card is, then the current and the most of its memory clock, PCIe generation and lanes.
// A figure that is negative or missing is not supported.
#include <stdio.h>
#include <stdlib.h>

#define NOT_SUPPORTED 3
#define GPU_IS_LOST 15
#define MAX_CARDS 8
#define MEMORY_CLOCK 2

struct memory {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

static struct card {
    int architecture;
    unsigned long long free_gib;
    char name[64];
} cards[MAX_CARDS];

static int copy(char *out, unsigned size, const char *text) {
    snprintf(out, size, "%s", text);
    return 0;
}

int nvmlInit_v2(void) { return atoi(getenv("FAKE_STATUS")); }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return copy(out, size, getenv("FAKE_DRIVER")); }
int nvmlDeviceGetName(struct card *card, char *out, unsigned size) { return copy(out, size, card->name); }

int nvmlDeviceGetUUID(struct card *card, char *out, unsigned size) {
    snprintf(out, size, "GPU-%04d-fake", (int)(card - cards));
    return 0;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    const char *text = getenv("FAKE_CARDS");
    struct card *card = cards;
    for (int length; card < cards + MAX_CARDS; text += length, card++) {
        if (sscanf(text, "%d %llu %63[^\n]%n", &card->architecture, &card->free_gib, card->name, &length) != 3) {
            break;
        }
    }
    *count = card - cards;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct card **card) {
    *card = cards + index;
    return (*card)->architecture ? 0 : GPU_IS_LOST;
}

int nvmlDeviceGetCudaComputeCapability(struct card *card, int *major, int *minor) {
    *major = card->architecture / 10;
    *minor = card->architecture % 10;
    return 0;
}

int nvmlDeviceGetMemoryInfo_v2(struct card *card, struct memory *memory) {
    memory->total = 24ull << 30;
    memory->free = card->free_gib << 30;
    memory->used = memory->total - memory->free;
    memory->reserved = 0;
    return 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, struct card **card) {
    *card = cards + atoi(uuid + sizeof "GPU");
    return 0;
}

static int figure(int place, unsigned *out) {
    char *text = getenv("FAKE_CLOCKS");
    long value = -1;
    for (int at = 0; text && at <= place; at++) {
        value = *text ? strtol(text, &text, 10) : -1;
    }
    *out = value;
    return value < 0 ? NOT_SUPPORTED : 0;
}

int nvmlDeviceGetUtilizationRates(struct card *card, unsigned *rates) { return figure(0, rates); }
int nvmlDeviceGetClockInfo(struct card *card, int clock, unsigned *out) {
    return clock == MEMORY_CLOCK ? figure(1, out) : NOT_SUPPORTED;
}
int nvmlDeviceGetMaxClockInfo(struct card *card, int clock, unsigned *out) {
    return clock == MEMORY_CLOCK ? figure(2, out) : NOT_SUPPORTED;
}
int nvmlDeviceGetCurrPcieLinkGeneration(struct card *card, unsigned *out) { return figure(3, out); }
int nvmlDeviceGetMaxPcieLinkGeneration(struct card *card, unsigned *out) { return figure(4, out); }
int nvmlDeviceGetCurrPcieLinkWidth(struct card *card, unsigned *out) { return figure(5, out); }
int nvmlDeviceGetMaxPcieLinkWidth(struct card *card, unsigned *out) { return figure(6, out); }
