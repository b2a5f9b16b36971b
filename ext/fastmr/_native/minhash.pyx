"""MinHash over shingles of normalised words, from a str to its buckets in one pass and in constant memory.

A word and a shingle are each hashed to 64 bits. Row i of the signature is the least, over the shingles, of
`factor[i] * low + high` in 32 bits, where low and high are the halves of a shingle's hash. Both halves count, so two
texts of one shingle each do not match by a collision in 32 bits. AVX2 is chosen at run time, and gives the same bits.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Malloc, PyMem_Realloc
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_KIND, PyUnicode_READ
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy, memmove, memset

import re
import unicodedata

from fastmr.errors import UsageError


cdef extern from *:
    """
    #if defined(__x86_64__)
    #include <immintrin.h>
    __attribute__((target("avx2"))) static void
    lower_avx2(uint32_t *rows, const uint32_t *factors, const uint32_t *halves, size_t count) {
        #define LOAD(from, n) _mm256_loadu_si256((const __m256i *)(from) + n)
        #define LOWER(row, n) \\
            row = _mm256_min_epu32(row, _mm256_add_epi32(_mm256_mullo_epi32(LOAD(factors, n), low), high))
        __m256i a = LOAD(rows, 0), b = LOAD(rows, 1), c = LOAD(rows, 2), d = LOAD(rows, 3);
        for (size_t i = 0; i < count; i++) {
            __m256i low = _mm256_set1_epi32(halves[2 * i]), high = _mm256_set1_epi32(halves[2 * i + 1]);
            LOWER(a, 0), LOWER(b, 1), LOWER(c, 2), LOWER(d, 3);
        }
        _mm256_storeu_si256((__m256i *)rows, a), _mm256_storeu_si256((__m256i *)rows + 1, b);
        _mm256_storeu_si256((__m256i *)rows + 2, c), _mm256_storeu_si256((__m256i *)rows + 3, d);
        #undef LOAD
        #undef LOWER
    }
    #endif

    /* Lowers 32 rows by `count` shingles, each given as its low and its high half. */
    static void lower(uint32_t *restrict rows, const uint32_t *restrict factors, const uint32_t *restrict halves,
                      size_t count, int portable) {
    #if defined(__x86_64__)
        if (!portable && __builtin_cpu_supports("avx2")) return lower_avx2(rows, factors, halves, count);
    #endif
        for (size_t i = 0; i < count; i++)
            for (int row = 0; row < 32; row++) {
                uint32_t value = factors[row] * halves[2 * i] + halves[2 * i + 1];
                rows[row] = value < rows[row] ? value : rows[row];
            }
    }
    """
    void lower(uint32_t* rows, const uint32_t* factors, const uint32_t* halves, size_t count, bint portable)

cdef enum:
    LANES = 32  # rows that `lower` takes
    STRETCH = 1024  # characters read between two looks at the room for words
    MOST_WORDS = 1000  # in a shingle
    MOST_ROWS = 16384  # in all bands
    ROOM = MOST_WORDS + 2 * STRETCH + 64  # No character stands for more than 18.

cdef enum:  # An entry of the alphabet is the hash of a normalised character, shifted by 3 bits, and one of these kinds.
    GAP = 0
    LETTER = 1
    MARK = 2  # belongs to the character before it
    WORD = 3  # is a word by itself
    KIND = 3
    PRESENT = 4  # Zero ends a character's entries.

cdef uint64_t ODD = 0x9E3779B97F4A7C15ULL

# Accents, the optional vowels of Hebrew and Arabic, the tatweel, and variation selectors.
_IGNORED = re.compile(
    "[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670"
    "\ufe00-\ufe0f\U000e0100-\U000e01ef]"
)
# Thai, Lao, Tibetan, Myanmar, Khmer, the Tai scripts, Balinese, Javanese, Han, kana, Bopomofo, Yi and Tangut.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u1950-\u19ff\u1a20-\u1aaf\u1b00-\u1b7f\u2e80-\u312f\u3190-\ua4cf\ua980-\ua9ff"
    "\uaa60-\uaadf\uf900-\ufaff\U00017000-\U0001b2ff\U00020000-\U0003ffff]"
)

cdef uint32_t[0x110000] starts  # of each character's entries in the alphabet; 0 until it is first met
cdef uint64_t* alphabet = NULL
cdef size_t alphabet_size = 1, alphabet_room = 0
cdef uint64_t[0x110000] plain  # the entry of each character met that stands for one letter or one gap; else 0


cdef inline uint64_t _mixed(uint64_t x) noexcept:
    """The last step of SplitMix64."""
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ x >> 27) * 0x94D049BB133111EBULL
    return x ^ x >> 31


cdef list _entries(str character):
    cdef list entries = []
    cdef uint32_t kind
    for each in unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold()):
        category = unicodedata.category(each)
        if _IGNORED.match(each) or (category == "Cf" and each != "\u200b"):
            continue
        if category[0] in "LN":
            kind = WORD if _UNSPACED.match(each) else LETTER
        else:
            kind = MARK if category[0] == "M" else WORD if category in ("So", "Co", "Cs", "Cn") else GAP
        entries.append(_mixed(ord(each)) << 3 | PRESENT | kind)
    return entries + [0]


cdef int _learn(uint32_t character) except -1:
    global alphabet, alphabet_size, alphabet_room
    cdef list entries = _entries(chr(character))
    cdef void* larger
    if alphabet_size + len(entries) > alphabet_room:
        larger = PyMem_Realloc(alphabet, (2 * alphabet_room + 1024) * sizeof(uint64_t))
        if larger == NULL:
            raise MemoryError
        alphabet, alphabet_room = <uint64_t*>larger, 2 * alphabet_room + 1024
    starts[character] = alphabet_size
    if len(entries) == 2 and entries[0] & KIND in (GAP, LETTER):
        plain[character] = entries[0]
    for entry in entries:
        alphabet[alphabet_size] = entry
        alphabet_size += 1
    return 0


cdef inline uint64_t _extended(uint64_t word, uint64_t entry) noexcept:
    """Each character waits for this, so it is one addition. The entries are mixed already."""
    return 3 * word + entry


cdef struct Reader:  # of a str, which the caller keeps alive
    void* data
    int kind
    Py_ssize_t at, size, ngram
    uint64_t word  # the unfinished one, or 0
    bint alone  # whether that is a word of one character
    Py_ssize_t count  # of `words`
    uint64_t[ROOM] words
    uint32_t[2 * ROOM] halves  # of the latest shingles


cdef inline void _open(Reader* reader, str text, Py_ssize_t ngram) noexcept:
    reader.data, reader.kind, reader.size, reader.ngram = PyUnicode_DATA(text), PyUnicode_KIND(text), len(text), ngram
    reader.at = reader.count = reader.word = 0
    reader.alone = False


cdef inline void _end_word(Reader* reader) noexcept:
    reader.words[reader.count] = reader.word
    reader.count += reader.word != 0
    reader.word, reader.alone = 0, False


cdef inline void _read_plain(Reader* reader, int kind) noexcept:
    """It has no branch on where a word ends, which the CPU could not predict."""
    cdef Py_ssize_t at = reader.at, end = min(reader.size, reader.at + STRETCH)
    cdef uint64_t word = reader.word, in_word = word != 0, count = reader.count, entry, letter
    cdef void* data = reader.data
    while at < end:
        entry = plain[PyUnicode_READ(kind, data, at)]
        if entry == 0:
            break
        letter = entry & LETTER
        reader.words[count] = word
        count += in_word > letter
        word, in_word = _extended(word, entry) & -letter, letter
        at += 1
    reader.at, reader.count, reader.word = at, count, word


cdef int _read_words(Reader* reader) except -1:
    cdef uint32_t character, kind
    cdef const uint64_t* entry
    while reader.at < reader.size and reader.count < reader.ngram + STRETCH:
        character = PyUnicode_READ(reader.kind, reader.data, reader.at)
        if plain[character]:
            if reader.alone:
                _end_word(reader)
            if reader.kind == 1:  # A constant gives each width its own loop.
                _read_plain(reader, 1)
            elif reader.kind == 2:
                _read_plain(reader, 2)
            else:
                _read_plain(reader, 4)
            continue
        if starts[character] == 0:
            _learn(character)
        entry = alphabet + starts[character]
        while entry[0]:
            kind = entry[0] & KIND
            if kind != MARK and (kind != LETTER or reader.alone):
                _end_word(reader)
            if kind != GAP:
                reader.word = _extended(reader.word, entry[0])
                reader.alone |= kind == WORD
            entry += 1
        reader.at += 1
    if reader.at == reader.size:
        _end_word(reader)
    return 0


cdef Py_ssize_t _read_shingles(Reader* reader) except -1:
    """Put the next shingles in `halves`, and give their number: 0 at the end of the text."""
    cdef Py_ssize_t i, earlier = reader.count, ngram = reader.ngram
    cdef uint64_t window = 0, oldest_weight = 1, shingle
    _read_words(reader)
    cdef Py_ssize_t count = reader.count - (ngram - 1)
    if count <= 0:
        return 0
    for i in range(earlier, reader.count):
        reader.words[i] = _mixed(reader.words[i])
    for i in range(ngram - 1):
        window = window * ODD + reader.words[i]
        oldest_weight *= ODD
    for i in range(count):
        window = window * ODD + reader.words[i + ngram - 1]
        shingle = _mixed(window)
        reader.halves[2 * i], reader.halves[2 * i + 1] = <uint32_t>shingle | 1, shingle >> 32
        window -= reader.words[i] * oldest_weight
    memmove(reader.words, &reader.words[count], (ngram - 1) * sizeof(uint64_t))
    reader.count = ngram - 1
    return count


cdef class MinHash:
    """Gives a text `bands` buckets, of which similar texts are likely to share one.

    Two texts' similarity s is the share of their shingles, runs of `ngram` normalised words, that both have. They
    share a bucket with the chance 1 - (1 - s ** rows) ** bands.
    """

    cdef readonly Py_ssize_t ngram, bands, rows
    cdef bint _portable
    cdef Py_ssize_t _lanes
    cdef uint32_t* _factors

    def __cinit__(self, ngram=5, bands=14, rows=8, _portable=False):
        cdef Py_ssize_t row
        for name, value in ("ngram", ngram), ("bands", bands), ("rows", rows):
            if type(value) is not int or value < 1:
                raise UsageError(f"{name} must be a whole number, at least 1, not {value!r}.")
        if ngram > MOST_WORDS or bands * rows > MOST_ROWS:
            raise UsageError(f"ngram may be {MOST_WORDS} at most, and bands times rows {MOST_ROWS}.")
        self.ngram, self.bands, self.rows, self._portable = ngram, bands, rows, _portable
        self._lanes = (self.bands * self.rows + LANES - 1) // LANES * LANES
        self._factors = <uint32_t*>PyMem_Malloc(self._lanes * sizeof(uint32_t))
        if self._factors == NULL:
            raise MemoryError
        for row in range(self._lanes):
            self._factors[row] = <uint32_t>_mixed((row + 1) * ODD) | 1

    def __dealloc__(self):
        PyMem_Free(self._factors)

    def __reduce__(self):
        return MinHash, (self.ngram, self.bands, self.rows, self._portable)

    def __repr__(self):
        return f"MinHash(ngram={self.ngram}, bands={self.bands}, rows={self.rows})"

    def buckets(self, str text not None):
        """A 16-byte key for each band, one after another. Empty if the text is shorter than a shingle."""
        cdef Reader reader
        cdef uint32_t[MOST_ROWS] signature
        cdef uint64_t[2] key
        cdef Py_ssize_t row, band
        _open(&reader, text, self.ngram)
        cdef Py_ssize_t count = _read_shingles(&reader)
        if count == 0:
            return b""
        memset(signature, 255, self._lanes * sizeof(uint32_t))
        while count:
            for row in range(0, self._lanes, LANES):
                lower(&signature[row], self._factors + row, reader.halves, count, self._portable)
            count = _read_shingles(&reader)
        keys = PyBytes_FromStringAndSize(NULL, sizeof(key) * self.bands)
        for band in range(self.bands):
            key[0] = key[1] = (band + 1) * ODD
            for row in range(band * self.rows, (band + 1) * self.rows):
                key[0] = _mixed(key[0] ^ signature[row])
                key[1] = (key[1] + key[0]) * ODD
            memcpy(PyBytes_AS_STRING(keys) + sizeof(key) * band, key, sizeof(key))
        return keys

    def shingles(self, str text not None):
        """The text's distinct shingles, as sorted 4-byte hashes, for `similarity`."""
        import numpy as np

        cdef Reader reader
        cdef Py_ssize_t i, count, size = 0
        cdef bytearray found = bytearray()
        _open(&reader, text, self.ngram)
        while count := _read_shingles(&reader):
            for i in range(count):
                reader.halves[i] = reader.halves[2 * i + 1]
            found += (<char*>reader.halves)[:4 * count]
        np.frombuffer(found, np.uint32).sort()
        cdef uint32_t* hashes = <uint32_t*><char*>found
        for i in range(len(found) // 4):
            if size == 0 or hashes[i] != hashes[size - 1]:
                hashes[size] = hashes[i]
                size += 1
        return (<char*>hashes)[:4 * size]

    @staticmethod
    def similarity(bytes one not None, bytes other not None):
        """Of two results of `shingles`: the share that both have, of those that either has. 1 if both are empty."""
        cdef const uint32_t* first = <const uint32_t*>PyBytes_AS_STRING(one)
        cdef const uint32_t* second = <const uint32_t*>PyBytes_AS_STRING(other)
        cdef Py_ssize_t i = 0, j = 0, both = 0, m = len(one) // 4, n = len(other) // 4
        cdef uint32_t a, b
        while i < m and j < n:
            a, b = first[i], second[j]
            both += a == b
            i += a <= b
            j += b <= a
        return <double>both / (m + n - both) if m + n else 1.0
