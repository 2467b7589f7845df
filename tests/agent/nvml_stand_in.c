/* Answers as NVIDIA's management library does, for one GPU. The process whose id is in the file
   $NVML_PID_FILE keeps it 60% busy, and holds 3 GiB of its memory. */
#include <stdio.h>
#include <stdlib.h>

enum { SUCCESS = 0, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };

struct process { unsigned pid; unsigned long long memory; unsigned instance, compute_instance; };
struct sample { unsigned pid; unsigned long long time; unsigned sm, memory, encoder, decoder; };

static unsigned user(void) {
  unsigned pid = 0;
  FILE *file = fopen(getenv("NVML_PID_FILE"), "r");
  if (file) {
    if (fscanf(file, "%u", &pid) != 1) pid = 0;
    fclose(file);
  }
  return pid;
}

int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) { *count = 1; return SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) { *device = device; return SUCCESS; }

int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, struct process *found) {
  *count = user() ? 1 : 0;
  if (*count && !found) return INSUFFICIENT_SIZE;
  if (*count) *found = (struct process){.pid = user(), .memory = 3ULL << 30};
  return SUCCESS;
}

int nvmlDeviceGetProcessUtilization(void *device, struct sample *found, unsigned *count,
                                    unsigned long long since) {
  if (!user()) return NOT_FOUND;
  *count = 1;
  if (!found) return INSUFFICIENT_SIZE;
  *found = (struct sample){.pid = user(), .time = since + 1, .sm = 60};
  return SUCCESS;
}
