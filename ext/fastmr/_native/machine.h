/* The few operations that Cython cannot spell: unaligned and big-endian access, wide arithmetic, prefetch, raw strings. */
#pragma once
#include <Python.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "fastmr needs a little-endian machine"
#endif

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define prefetch(address) __builtin_prefetch(address)
#define prefetch_far(address) __builtin_prefetch(address, 0, 2) /* into the second-level cache */

static inline const uint8_t *bytes_data(PyObject *bytes) { return (const uint8_t *)PyBytes_AS_STRING(bytes); }
static inline PyObject *new_bytes(const void *data, Py_ssize_t size) { return PyBytes_FromStringAndSize(data, size); }
static inline PyObject *new_str(const void *utf8, Py_ssize_t size, const char *errors) {
    return PyUnicode_DecodeUTF8(utf8, size, errors);
}

static inline PyObject *new_ascii(const void *ascii, Py_ssize_t size) {
    PyObject *text = PyUnicode_New(size, 127);
    if (text) memcpy(PyUnicode_1BYTE_DATA(text), ascii, size);
    return text;
}

static inline uint32_t load32(const uint8_t *from) { uint32_t x; memcpy(&x, from, 4); return x; }
static inline uint64_t load64(const uint8_t *from) { uint64_t x; memcpy(&x, from, 8); return x; }
static inline void store32(uint8_t *to, uint32_t x) { memcpy(to, &x, 4); }
static inline void store64(uint8_t *to, uint64_t x) { memcpy(to, &x, 8); }
static inline uint64_t load_big(const uint8_t *from) { return __builtin_bswap64(load64(from)); }
static inline void store_big(uint8_t *to, uint64_t x) { store64(to, __builtin_bswap64(x)); }

static inline int is_all_ascii(const uint8_t *data, size_t size) {
    uint64_t seen = 0;
    for (; size >= 8; data += 8, size -= 8) seen |= load64(data);
    while (size--) seen |= *data++;
    return !(seen & 0x8080808080808080ull);
}

/* The first min(size, 8) bytes as a big-endian number, padded with zeros. Eight bytes must be readable. */
static inline uint64_t load_prefix(const uint8_t *from, int64_t size) {
    static const uint64_t kept[9] = {0, ~0ull << 56, ~0ull << 48, ~0ull << 40, ~0ull << 32,
                                     ~0ull << 24, ~0ull << 16, ~0ull << 8, ~0ull};
    size = size < 0 ? 0 : size;
    return load_big(from) & kept[size > 8 ? 8 : size];
}

/* Whether these are 1 to 16 bytes, and 16 can be read at once: past the source, but never into another page.
   That spares short copies a branch on their size, which the CPU cannot predict. */
static inline int is_short(const uint8_t **from, size_t size) {
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__)
    __asm__("" : "+r"(*from)); /* hides the source's size from the optimiser */
    return size - 1 < 16 && ((uintptr_t)*from & 4095) <= 4096 - 16;
#else
    return 0;
#endif
}

/* memcpy into a place with 16 spare bytes. */
static inline void copy_padded(uint8_t *to, const uint8_t *from, size_t size) {
    if (is_short(&from, size)) memcpy(to, from, 16);
    else memcpy(to, from, size);
}

/* The first 16 of `size` bytes as two little-endian words, padded with zeros. Sixteen bytes must be readable. */
static inline void load_masked(const uint8_t *from, int64_t size, uint64_t *low, uint64_t *high) {
    static const uint8_t kept[32] = {255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255};
    size = size < 0 ? 0 : size;
    size = size > 16 ? 16 : size;
    *low = load64(from) & load64(kept + 16 - size);
    *high = load64(from + 8) & load64(kept + 24 - size);
}

/* The same, where only `size` bytes need be. */
static inline void load_padded(const uint8_t *from, size_t size, uint64_t *low, uint64_t *high) {
    uint8_t copy[16];
    size = size > 16 ? 16 : size;
    if (unlikely(!is_short(&from, size))) from = memcpy(memset(copy, 0, 16), from, size);
    load_masked(from, size, low, high);
}

/* The place of the first byte that is 0 or 1, or else `size`. */
static inline size_t first_below_two(const uint8_t *data, size_t size) {
    const uint64_t twos = 0x0202020202020202ull, tops = 0x8080808080808080ull;
    for (size_t at = 0;; at += 16) {
        uint64_t low, high;
        load_padded(data + at, size - at, &low, &high);
        low = (low - twos) & ~low & tops;
        high = (high - twos) & ~high & tops;
        if (likely(low | high)) return at + 8 * !low + (__builtin_ctzll(low | (high & -(uint64_t)!low)) >> 3);
    }
}

/* copy_padded, which also says whether no byte is 0 or 1. */
static inline int copy_if_plain(uint8_t *to, const uint8_t *from, size_t size) {
#if defined(__x86_64__)
    if (likely(is_short(&from, size))) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)from);
        _mm_storeu_si128((__m128i *)to, bytes);
        return !(_mm_movemask_epi8(_mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(1)), bytes)) & ((1u << size) - 1));
    }
#endif
    memcpy(to, from, size);
    return first_below_two(from, size) == size;
}

/* A str from UTF-8 in which surrogates are passed through. */
static inline PyObject *new_text(const uint8_t *utf8, size_t size) {
    uint64_t low, high;
    if (size - 2 > 14) return new_str(utf8, size, "surrogatepass");
    load_padded(utf8, size, &low, &high);
    return (low | high) & 0x8080808080808080ull ? new_str(utf8, size, "surrogatepass") : new_ascii(utf8, size);
}

static inline uint64_t multiply_fold(uint64_t a, uint64_t b) {
    unsigned __int128 product = (unsigned __int128)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline int is_less128(uint64_t a_high, uint64_t a_low, uint64_t b_high, uint64_t b_low) {
    return ((unsigned __int128)a_high << 64 | a_low) < ((unsigned __int128)b_high << 64 | b_low);
}

/* Exchanges a and b if `mask` is all ones, without a branch. */
static inline void swap_where(uint64_t mask, uint64_t *a, uint64_t *b) {
    uint64_t change = (*a ^ *b) & mask;
    *a ^= change;
    *b ^= change;
}

/* Whether this is an exact int of one digit, which then goes to `number`. */
static inline int peek_small_int(PyObject *thing, int64_t *number) {
    if (!PyLong_CheckExact(thing)) return 0;
#if PY_VERSION_HEX >= 0x030C0000
    if (!PyUnstable_Long_IsCompact((PyLongObject *)thing)) return 0;
    *number = PyUnstable_Long_CompactValue((PyLongObject *)thing);
#else
    if ((size_t)(Py_SIZE(thing) + 1) > 2) return 0;
    *number = Py_SIZE(thing) ? Py_SIZE(thing) * (int64_t)((PyLongObject *)thing)->ob_digit[0] : 0;
#endif
    return 1;
}

static inline int add_overflows(int64_t a, int64_t b, int64_t *sum) { return __builtin_add_overflow(a, b, sum); }

static inline void prefer_huge_pages(void *start, size_t size) {
#ifdef MADV_HUGEPAGE
    madvise(start, size, MADV_HUGEPAGE);
#endif
}
