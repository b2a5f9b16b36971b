/* Byte scanners. AVX2 is chosen at run time. Each with vector code has a plain form that `portable` forces. */
#pragma once
#include "machine.h"
#if defined(__x86_64__)
#include <immintrin.h>
#endif

/* In pieces of a fixed size, which compilers turn into vector code. */
static inline size_t count_newlines(const uint8_t *text, size_t size) {
    size_t total = 0;
    for (; size >= 128; text += 128, size -= 128) {
        uint8_t piece = 0;
        for (int i = 0; i < 128; i++) piece += text[i] == '\n';
        total += piece;
    }
    while (size--) total += *text++ == '\n';
    return total;
}

/* Bit i is set if from[i] is ASCII whitespace, for 64 bytes. */
static inline uint64_t whitespace_bits(const uint8_t *from, int portable) {
    uint64_t bits = 0;
#if defined(__x86_64__)
    if (!portable) {
        for (int i = 0; i < 64; i += 16) {
            __m128i bytes = _mm_loadu_si128((const __m128i *)(from + i));
            __m128i above_tab = _mm_sub_epi8(bytes, _mm_set1_epi8('\t'));
            __m128i control = _mm_cmpeq_epi8(_mm_min_epu8(above_tab, _mm_set1_epi8('\r' - '\t')), above_tab);
            __m128i blank = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(' '));
            bits |= (uint64_t)_mm_movemask_epi8(_mm_or_si128(control, blank)) << i;
        }
        return bits;
    }
#endif
    for (int i = 0; i < 64; i++) bits |= (uint64_t)(from[i] == ' ' || (uint8_t)(from[i] - '\t') <= '\r' - '\t') << i;
    return bits;
}

#if defined(__x86_64__)
/* Memory is faster with several pages in flight than with one. Called for every 128 bytes of one stretch of 32 KB,
   this fetches the next stretch, taking its eight pages in turn. */
static inline void prefetch_eight_pages(const uint8_t *at) {
    uintptr_t call = (uintptr_t)at >> 7 & 255, stretch = ((uintptr_t)at | 32767) + 1;
    uintptr_t line = stretch + call % 4 * 8192 + call / 4 * 64;
    prefetch_far((const void *)line);
    prefetch_far((const void *)(line + 4096));
}

/* Compares the literal's first and last byte at 128 places at once, counting newlines on the way. Stops at the first
   match, or where the rest is too short or too full of near misses, and returns how far it came. */
__attribute__((target("avx2"))) static size_t
skip_avx2(const uint8_t *text, size_t size, const uint8_t *literal, size_t length, int64_t *newlines) {
    const __m256i first = _mm256_set1_epi8(literal[0]), last = _mm256_set1_epi8(literal[length - 1]);
    const __m256i newline = _mm256_set1_epi8('\n'), zero = _mm256_setzero_si256();
    __m256i lines = zero;
    size_t at = 0, compared = 0;
#define EQUAL(place, bytes) _mm256_cmpeq_epi8(_mm256_loadu_si256((const __m256i *)(text + at + (place))), bytes)
#define NEAR(place) (EQUAL(place, first) & EQUAL(place + length - 1, last))
#define BITS(low, high) ((uint32_t)_mm256_movemask_epi8(low) | (uint64_t)(uint32_t)_mm256_movemask_epi8(high) << 32)
#define ADD _mm256_add_epi8
    for (; at + length + 127 <= size; at += 128) {
        prefetch_eight_pages(text + at);
        __m256i a = NEAR(0), b = NEAR(32), c = NEAR(64), d = NEAR(96);
        if (unlikely(_mm256_movemask_epi8(a | b | c | d))) {
            for (int half = 0; half < 128; half += 64)
                for (uint64_t places = half ? BITS(c, d) : BITS(a, b); places; places &= places - 1) {
                    if (memcmp(text + at + half + __builtin_ctzll(places), literal, length) == 0) goto done;
                    if ((compared += length) > 4096 + 16 * at) goto done;
                }
        }
        __m256i minus = ADD(ADD(EQUAL(0, newline), EQUAL(32, newline)), ADD(EQUAL(64, newline), EQUAL(96, newline)));
        lines = _mm256_add_epi64(lines, _mm256_sad_epu8(_mm256_abs_epi8(minus), zero));
    }
#undef EQUAL
#undef NEAR
#undef BITS
#undef ADD
done:
    *newlines += lines[0] + lines[1] + lines[2] + lines[3];
    return at;
}
#endif

/* The first place of a literal of one byte or more, or NULL. Adds the newlines before it to `newlines`. Linear time. */
static inline const uint8_t *find_literal(const uint8_t *text, size_t size, const uint8_t *literal, size_t length,
                                          int64_t *newlines, int portable) {
    const uint8_t *end = text + size;
#if defined(__x86_64__)
    if (!portable && __builtin_cpu_supports("avx2")) text += skip_avx2(text, size, literal, length, newlines);
#endif
    const uint8_t *found = memmem(text, end - text, literal, length);
    *newlines += count_newlines(text, (found ? found : end) - text);
    return found;
}
