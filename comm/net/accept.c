/* ZeroMQ's ipc listener takes ENFILE from accept4 as a reason to try again, but asserts on EMFILE.
 * It accepts on a thread of its own, as fast as clients come, so no check of ours can come first.
 * Nor can a library that was loaded with dlopen override a function of the C library. So this
 * points libzmq's own entry for accept4, in its global offset table, at a wrapper that reports the
 * one error as the other. No other caller of accept4 is affected. */
#include "comm/net/accept.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>
#include <zmq.h>

enum { RETRY_PAUSE_US = 200 }; /* ZeroMQ tries again at once, and would spin */

static int accept_or_wait(int listener, struct sockaddr *address, socklen_t *size, int flags) {
  const int accepted = accept4(listener, address, size, flags);
  if (accepted >= 0 || errno != EMFILE) return accepted;
  usleep(RETRY_PAUSE_US);
  errno = ENFILE;
  return -1;
}

/* A loaded program or library. */
typedef struct dl_phdr_info object;

/* The segment of this type that holds the address, or with an address of 0 any of the type. */
static const Elf64_Phdr *find_segment(const object *in, uint32_t type, uintptr_t address) {
  for (const Elf64_Phdr *it = in->dlpi_phdr; it < in->dlpi_phdr + in->dlpi_phnum; it++)
    if (it->p_type == type && (!address || address - in->dlpi_addr - it->p_vaddr < it->p_memsz))
      return it;
  return NULL;
}

/* Some loaders turn the offsets of the dynamic section into addresses, and some leave them. */
static void *address_in(const object *in, uintptr_t value) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
  return (void *)(value < in->dlpi_addr ? in->dlpi_addr + value : value);
}

static void redirect(const object *in, char *entry) {
  const size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
  char *page = entry - (uintptr_t)entry % page_bytes;
  const bool read_only = find_segment(in, PT_GNU_RELRO, (uintptr_t)page + page_bytes - 1);
  if (read_only && mprotect(page, page_bytes, PROT_READ | PROT_WRITE) != 0) return;
  *(volatile uintptr_t *)(void *)entry = (uintptr_t)accept_or_wait;
  if (read_only) mprotect(page, page_bytes, PROT_READ);
}

static int visit(object *in, size_t size, void *context) {
  (void)size, (void)context;
  /* A constant string of ZeroMQ's tells which object that is, whatever its file is called. */
  const Elf64_Phdr *dynamic = find_segment(in, PT_DYNAMIC, 0);
  if (!dynamic || !find_segment(in, PT_LOAD, (uintptr_t)zmq_strerror(ETERM))) return 0;
  if (find_segment(in, PT_LOAD, (uintptr_t)accept_or_wait)) return 1; /* it would call itself */
  uintptr_t tags[DT_NUM] = {0};
  for (const Elf64_Dyn *it = address_in(in, dynamic->p_vaddr); it->d_tag != DT_NULL; it++)
    if (it->d_tag < DT_NUM) tags[it->d_tag] = it->d_un.d_val;
  const Elf64_Sym *symbols = address_in(in, tags[DT_SYMTAB]);
  const char *names = address_in(in, tags[DT_STRTAB]);
  const int lists[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
  for (size_t list = 0; list < 2; list++) {
    const Elf64_Rela *relocations = address_in(in, tags[lists[list][0]]);
    for (size_t i = 0; i < tags[lists[list][1]] / sizeof *relocations; i++)
      if (strcmp(names + symbols[ELF64_R_SYM(relocations[i].r_info)].st_name, "accept4") == 0)
        redirect(in, address_in(in, relocations[i].r_offset));
  }
  return 1;
}

static void install(void) {
  /* libzmq must not outlive the wrapper, so a dlclose of this library has to leave it loaded. */
  Dl_info self;
  if (dladdr((void *)accept_or_wait, &self))
    dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  dl_iterate_phdr(visit, NULL);
}

void px_accept_guard(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, install);
}
