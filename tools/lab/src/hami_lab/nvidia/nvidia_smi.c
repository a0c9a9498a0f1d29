/* A stand-in for nvidia-smi. It prints the driver's version, and then the UUID of each card that NVML shows it. */
#include <stdint.h>
#include <stdio.h>

int nvmlInit_v2(void), nvmlSystemGetDriverVersion(char *, unsigned);
int nvmlDeviceGetHandleByIndex_v2(unsigned, uintptr_t *), nvmlDeviceGetUUID(uintptr_t, char *, unsigned);

int main(void) {
    char text[96];
    uintptr_t card;
    if (nvmlInit_v2() || nvmlSystemGetDriverVersion(text, sizeof text)) return 1;
    puts(text);
    for (unsigned index = 0; nvmlDeviceGetHandleByIndex_v2(index, &card) == 0; index++) {
        nvmlDeviceGetUUID(card, text, sizeof text);
        puts(text);
    }
    return 0;
}
