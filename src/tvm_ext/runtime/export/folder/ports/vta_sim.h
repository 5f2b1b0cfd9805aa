/* The port for the simulator: the core's registers in front of a functional model of it. */
#ifndef VTA_SIM_H
#define VTA_SIM_H

#include "vta.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One line of a core's description, which is in the model's _sim.h. The last has no group. */
typedef struct vta_sim_fact {
  const char *group, *name;
  int64_t values[3];
} vta_sim_fact;

/* Fills in `port`. The core reaches only `memory`, so the arenas of all its models must lie there. */
vta_status vta_sim_open(vta_port* port, const vta_sim_fact* core, void* memory, size_t bytes);
void vta_sim_close(vta_port* port);

/* The CPU time that launches have taken so far, which a board would not spend on its CPU. */
double vta_sim_seconds(const vta_port* port);

#ifdef __cplusplus
}
#endif
#endif
