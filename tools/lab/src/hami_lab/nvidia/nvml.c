/* A stand-in for libnvidia-ml.so.1, with the calls that the container toolkit and our plugin make.
 *
 * Like the real library, it shows a process only the cards whose device nodes are in its /dev.
 * It lists the processes that /run/stand-in-nvml names, in lines of `MINOR PID MIB BUSY_PERCENT`, while they run.
 * VERSION, CARDS and MEMORY_MIB are given to the compiler.
 */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };
enum { DRIVER_NOT_LOADED = 9, TIMEOUT = 10, MAX_PROCESSES = 256 };

/* A card's handle is its minor number plus one, so that no handle is NULL. */
typedef uintptr_t Card;
typedef struct { char legacy_bus_id[16]; unsigned domain, bus, device, device_id, subsystem_id; char bus_id[32]; } PciInfo;
typedef struct { unsigned pid; uint64_t memory; unsigned gpu_instance, compute_instance; } ProcessInfo;
typedef struct { unsigned pid; uint64_t time; unsigned sm, memory, encoder, decoder; } ProcessSample;
typedef struct { unsigned pid, mib, busy; } Process;
typedef struct { unsigned version; uint64_t total, reserved, free, used; } Memory2;

static unsigned visible_cards(Card cards[CARDS]) {
    unsigned count = 0;
    for (unsigned minor = 0; minor < CARDS; minor++) {
        char node[32];
        snprintf(node, sizeof node, "/dev/nvidia%u", minor);
        if (access(node, F_OK) == 0) cards[count++] = minor + 1;
    }
    return count;
}

static unsigned processes_on(Card card, Process found[MAX_PROCESSES]) {
    unsigned count = 0, minor;
    FILE *file = fopen("/run/stand-in-nvml", "r");
    Process each;
    while (file && count < MAX_PROCESSES && fscanf(file, "%u %u %u %u", &minor, &each.pid, &each.mib, &each.busy) == 4) {
        char folder[32];
        snprintf(folder, sizeof folder, "/proc/%u", each.pid);
        if (minor == card - 1 && access(folder, F_OK) == 0) found[count++] = each;
    }
    if (file) fclose(file);
    return count;
}

static uint64_t memory_used(Card card) {
    Process processes[MAX_PROCESSES];
    uint64_t mib = 0;
    for (unsigned index = 0, count = processes_on(card, processes); index < count; index++) mib += processes[index].mib;
    return mib << 20;
}

static int copy(char *out, unsigned size, const char *text) { snprintf(out, size, "%s", text); return SUCCESS; }

int nvmlInit_v2(void) { return access("/dev/nvidiactl", F_OK) == 0 ? SUCCESS : DRIVER_NOT_LOADED; }
int nvmlInit(void) { return nvmlInit_v2(); }
int nvmlInitWithFlags(void) { return nvmlInit_v2(); }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int code) { return code == DRIVER_NOT_LOADED ? "Driver Not Loaded" : "Error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return copy(out, size, VERSION); }

int nvmlDeviceGetCount_v2(unsigned *count) { Card cards[CARDS]; *count = visible_cards(cards); return SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Card *card) {
    Card cards[CARDS];
    if (index >= visible_cards(cards)) return INVALID_ARGUMENT;
    *card = cards[index];
    return SUCCESS;
}

int nvmlDeviceGetIndex(Card card, unsigned *index) {
    Card cards[CARDS];
    unsigned count = visible_cards(cards);
    for (*index = 0; *index < count; ++*index)
        if (cards[*index] == card) return SUCCESS;
    return NOT_FOUND;
}

int nvmlDeviceGetUUID(Card card, char *out, unsigned size) {
    snprintf(out, size, "GPU-00000000-0000-0000-0000-%012u", (unsigned)card - 1);
    return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *wanted, Card *card) {
    Card cards[CARDS];
    for (unsigned index = 0, count = visible_cards(cards); index < count; index++) {
        char uuid[96];
        nvmlDeviceGetUUID(*card = cards[index], uuid, sizeof uuid);
        if (strcmp(uuid, wanted) == 0) return SUCCESS;
    }
    return NOT_FOUND;
}

int nvmlDeviceGetName(Card card, char *out, unsigned size) { return copy(out, size, "NVIDIA A10"); }
int nvmlDeviceGetMinorNumber(Card card, unsigned *minor) { *minor = card - 1; return SUCCESS; }

int nvmlDeviceGetMemoryInfo(Card card, uint64_t total_free_used[3]) {
    total_free_used[0] = (uint64_t)MEMORY_MIB << 20;
    total_free_used[2] = memory_used(card);
    total_free_used[1] = total_free_used[0] - total_free_used[2];
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(Card card, Memory2 *memory) {
    uint64_t total = (uint64_t)MEMORY_MIB << 20, used = memory_used(card);
    *memory = (Memory2){memory->version, total, 0, total - used, used};
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Card card, unsigned *size, ProcessInfo *out) {
    Process processes[MAX_PROCESSES];
    unsigned room = *size;
    if ((*size = processes_on(card, processes)) > room) return INSUFFICIENT_SIZE;
    for (unsigned index = 0; index < *size; index++)
        out[index] = (ProcessInfo){processes[index].pid, (uint64_t)processes[index].mib << 20, -1, -1};
    return SUCCESS;
}

int nvmlDeviceGetProcessUtilization(Card card, ProcessSample *out, unsigned *size, uint64_t since) {
    Process processes[MAX_PROCESSES];
    unsigned room = *size;
    *size = 0;
    for (unsigned index = 0, count = processes_on(card, processes); index < count; index++)
        if (processes[index].busy && (*size)++ < room)
            out[*size - 1] = (ProcessSample){processes[index].pid, since + 1, processes[index].busy, 0, 0, 0};
    return !*size ? NOT_FOUND : *size > room ? INSUFFICIENT_SIZE : SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(Card card, PciInfo *pci) {
    memset(pci, 0, sizeof *pci);
    pci->bus = card;
    snprintf(pci->bus_id, sizeof pci->bus_id, "0000FFFF:%02X:00.0", pci->bus);
    return SUCCESS;
}

int nvmlDeviceIsMigDeviceHandle(Card card, unsigned *is_mig) { *is_mig = 0; return SUCCESS; }
int nvmlDeviceGetMigMode(void) { return NOT_SUPPORTED; }
int nvmlDeviceGetMaxMigDeviceCount(Card card, unsigned *count) { *count = 0; return SUCCESS; }

int nvmlEventSetCreate(uintptr_t *events) { *events = 1; return SUCCESS; }
int nvmlEventSetFree(void) { return SUCCESS; }
int nvmlDeviceRegisterEvents(void) { return SUCCESS; }
int nvmlEventSetWait_v2(void) { return TIMEOUT; }
