/* The few operations that Cython cannot spell: unaligned and big-endian access, wide multiplication, prefetch. */
#pragma once
#include <Python.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "fastmr needs a little-endian machine"
#endif

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define prefetch(address) __builtin_prefetch(address)

static inline const uint8_t *bytes_data(PyObject *bytes) { return (const uint8_t *)PyBytes_AS_STRING(bytes); }
static inline PyObject *new_bytes(const void *data, Py_ssize_t size) { return PyBytes_FromStringAndSize(data, size); }
static inline PyObject *new_str(const void *utf8, Py_ssize_t size, const char *errors) {
    return PyUnicode_DecodeUTF8(utf8, size, errors);
}

static inline uint32_t load32(const uint8_t *from) { uint32_t x; memcpy(&x, from, 4); return x; }
static inline uint64_t load64(const uint8_t *from) { uint64_t x; memcpy(&x, from, 8); return x; }
static inline void store32(uint8_t *to, uint32_t x) { memcpy(to, &x, 4); }
static inline void store64(uint8_t *to, uint64_t x) { memcpy(to, &x, 8); }
static inline uint64_t load_big(const uint8_t *from) { return __builtin_bswap64(load64(from)); }
static inline void store_big(uint8_t *to, uint64_t x) { store64(to, __builtin_bswap64(x)); }

/* The first min(size, 8) bytes as a big-endian number, padded with zeros. Eight bytes must be readable. */
static inline uint64_t load_prefix(const uint8_t *from, int64_t size) {
    static const uint64_t kept[9] = {0, ~0ull << 56, ~0ull << 48, ~0ull << 40, ~0ull << 32,
                                     ~0ull << 24, ~0ull << 16, ~0ull << 8, ~0ull};
    size = size < 0 ? 0 : size;
    return load_big(from) & kept[size > 8 ? 8 : size];
}

/* memcpy into a place with 16 spare bytes. Short copies take no branch on their size, which the CPU cannot predict;
   they read past the source, but never into another page. */
static inline void copy_padded(uint8_t *to, const uint8_t *from, size_t size) {
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__)
    if (size - 1 < 16 && ((uintptr_t)from & 4095) <= 4096 - 16) {
        __asm__("" : "+r"(from)); /* hides the source's size from the optimiser */
        memcpy(to, from, 16);
        return;
    }
#endif
    memcpy(to, from, size);
}

static inline uint64_t multiply_fold(uint64_t a, uint64_t b) {
    unsigned __int128 product = (unsigned __int128)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline int add_overflows(int64_t a, int64_t b, int64_t *sum) { return __builtin_add_overflow(a, b, sum); }

static inline void prefer_huge_pages(void *start, size_t size) {
#ifdef MADV_HUGEPAGE
    madvise(start, size, MADV_HUGEPAGE);
#endif
}
