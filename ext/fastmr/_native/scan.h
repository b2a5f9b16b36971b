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
/* Compares the literal's first and last byte at 64 places at once, counting newlines on the way. Stops at the first
   match, or where the rest is too short or too full of near misses, and returns how far it came. */
__attribute__((target("avx2,popcnt,bmi"))) static size_t
skip_avx2(const uint8_t *text, size_t size, const uint8_t *literal, size_t length, int64_t *newlines) {
    const __m256i first = _mm256_set1_epi8(literal[0]), last = _mm256_set1_epi8(literal[length - 1]);
    const __m256i newline = _mm256_set1_epi8('\n');
    size_t at = 0, compared = 0;
    int64_t lines = 0;
#define LOAD(place) _mm256_loadu_si256((const __m256i *)(text + (place)))
#define BITS(low, high) ((uint32_t)_mm256_movemask_epi8(low) | (uint64_t)(uint32_t)_mm256_movemask_epi8(high) << 32)
    for (; at + length + 63 <= size && compared <= 4096 + 16 * at; at += 64) {
        prefetch_far(text + at + 4096); /* the processor's own prefetch stops at each page */
        __m256i low = LOAD(at), high = LOAD(at + 32);
        __m256i near_low = _mm256_cmpeq_epi8(low, first) & _mm256_cmpeq_epi8(LOAD(at + length - 1), last);
        __m256i near_high = _mm256_cmpeq_epi8(high, first) & _mm256_cmpeq_epi8(LOAD(at + length + 31), last);
        if (unlikely(_mm256_movemask_epi8(near_low | near_high))) {
            for (uint64_t places = BITS(near_low, near_high); places; places &= places - 1, compared += length)
                if (memcmp(text + at + __builtin_ctzll(places), literal, length) == 0) goto done;
        }
        lines += __builtin_popcountll(BITS(_mm256_cmpeq_epi8(low, newline), _mm256_cmpeq_epi8(high, newline)));
    }
#undef LOAD
#undef BITS
done:
    *newlines += lines;
    return at;
}
#endif

/* The first place of a literal of one byte or more, or NULL. Adds the newlines before it to `newlines`. Linear time. */
static inline const uint8_t *find_literal(const uint8_t *text, size_t size, const uint8_t *literal, size_t length,
                                          int64_t *newlines, int portable) {
    const uint8_t *end = text + size;
#if defined(__x86_64__)
    if (!portable && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("popcnt") && __builtin_cpu_supports("bmi"))
        text += skip_avx2(text, size, literal, length, newlines);
#endif
    const uint8_t *found = memmem(text, end - text, literal, length);
    *newlines += count_newlines(text, (found ? found : end) - text);
    return found;
}
