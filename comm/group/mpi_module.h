/* What libparamux-mpi.so gives launch.c. No other file knows MPI. */
#pragma once

#include "comm/group/group.h"

typedef struct {
  const char *version;
  void (*start)(void);
  /* The group of all processes; or, as a collective, of those with the same `role`, from 0. */
  px_status (*open_group)(int role, px_group *group);
  void (*close_group)(px_group *group);
  void (*finish)(void);
  void (*name_library)(char *name, size_t size); /* also before `start` */
} px_mpi_functions;

enum { PX_EVERY_ROLE = -1, PX_MEETING_TIMEOUT_MS = 30000 };
