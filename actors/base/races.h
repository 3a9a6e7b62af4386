/* For the few loops that ThreadSanitizer would slow down a hundredfold. They are not instrumented,
 * and name the memory that they touch instead, so that their races are still found. In any other
 * build these macros evaluate nothing. */
#pragma once

#ifdef __SANITIZE_THREAD__
void __tsan_read_range(void *at, long size);
void __tsan_write_range(void *at, long size);

#define PX_NOTE_READ(at, size_bytes) __tsan_read_range((void *)(at), (long)(size_bytes))
#define PX_NOTE_WRITE(at, size_bytes) __tsan_write_range(at, (long)(size_bytes))
#else
#define PX_NOTE_READ(at, size_bytes) ((void)sizeof(at), (void)sizeof(size_bytes))
#define PX_NOTE_WRITE(at, size_bytes) PX_NOTE_READ(at, size_bytes)
#endif
