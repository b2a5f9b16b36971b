"""The sort benchmark's 100-byte records: making any range of them, summing their CRCs, and checking their order.

Record n is a function of X(n + 1), where X(0) = 0 and X(i + 1) = MULTIPLIER * X(i) + INCREMENT modulo 2**128.

    ASCII    | key: 10 | 2 spaces | n in hex: 32 | 2 spaces | 13 hex digits, each 4 times | CR LF |
    binary   | key: 10 | nine more fields of 10 |    field j is the top of X(n + 1 + j), XOR MASKS[j]
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

cdef extern from *:
    ctypedef unsigned long long uint128 "unsigned __int128"

cdef enum:
    RECORD = 100
    KEY = 10

RECORD_SIZE = RECORD
KEY_SIZE = KEY

cdef uint128 MULTIPLIER = (<uint128>0x2360ED051FC65DA4ULL << 64) | 0x4385DF649FCCF645ULL
cdef uint128 INCREMENT = (<uint128>0x4A696D4772617952ULL << 64) | 0x4950202020202001ULL
cdef const char* HEX = "0123456789ABCDEF"

cdef uint8_t MASKS[RECORD]
MASKS[:] = bytes.fromhex(
    "00000000000000000000 F0E8E4E2E1D8D4D2D1CC CAC9C6C5C3B8B4B2B1AC AAA9A6A5A39C9A999695 938E8D8B87787472716C"
    "6A696665635C5A595655 534E4D4B473C3A393635 332E2D2B271E1D1B170F C8C4C2C1989492918CE0 170F332E2D2B271E1D1B"
)

# CRC_TERMS[i][b] is what byte b, at position i of a field, adds to the CRC at the end of that field.
# A CRC is linear, so a field's ten look-ups are independent of each other.
cdef uint32_t CRC_TERMS[KEY][256]


cdef void fill_crc_terms() noexcept:
    cdef uint32_t crc
    cdef int byte, position
    for byte in range(256):
        crc = byte
        for position in range(KEY - 1, -1, -1):
            for _ in range(8):
                crc = (crc >> 1) ^ (0xEDB88320U if crc & 1 else 0U)
            CRC_TERMS[position][byte] = crc


fill_crc_terms()


cdef uint128 state_at(uint64_t steps) noexcept nogil:
    """X(steps), by repeated squaring of the affine map."""
    cdef uint128 state = 0, multiplier = MULTIPLIER, increment = INCREMENT
    while steps:
        if steps & 1:
            state = multiplier * state + increment
        increment = multiplier * increment + increment
        multiplier = multiplier * multiplier
        steps >>= 1
    return state


cdef void write_ascii(uint8_t* out, uint64_t first, Py_ssize_t count) noexcept nogil:
    """Fill `count` records at `out`, which the caller owns."""
    cdef uint128 state = state_at(first)
    cdef uint64_t high, low, number
    cdef int i
    for number in range(first, first + count):
        state = MULTIPLIER * state + INCREMENT
        high, low = <uint64_t>(state >> 64), <uint64_t>state
        for i in range(8):
            out[i] = 32 + high % 95
            high //= 95
        out[8] = 32 + low % 95
        out[9] = 32 + low // 95 % 95
        memcpy(out + 10, <const char*>"  0000000000000000", 18)
        for i in range(16):
            out[43 - i] = HEX[(number >> 4 * i) & 15]
        out[44] = out[45] = 32
        for i in range(13):
            memset(out + 94 - 4 * i, HEX[(low >> 4 * i) & 15], 4)
        out[98] = 13
        out[99] = 10
        out += RECORD


cdef void write_binary(uint8_t* out, uint64_t first, Py_ssize_t count) noexcept nogil:
    """Fill `count` records at `out`, which the caller owns."""
    cdef uint128 state = state_at(first)
    cdef uint8_t fields[RECORD]  # Unmasked. Each record drops the first field of the one before and gains a last.
    cdef Py_ssize_t record
    cdef int i
    memset(fields, 0, RECORD)
    for record in range(1 - RECORD // KEY, count):
        state = MULTIPLIER * state + INCREMENT
        for i in range(RECORD - KEY):
            fields[i] = fields[i + KEY]
        for i in range(KEY):
            fields[RECORD - KEY + i] = <uint8_t>(state >> (120 - 8 * i))
        if record >= 0:
            for i in range(RECORD):
                out[record * RECORD + i] = fields[i] ^ MASKS[i]


cdef inline uint32_t record_crc(const uint8_t* record) noexcept nogil:
    """zlib's CRC-32 of the record, which is only borrowed."""
    cdef uint32_t crc = 0xFFFFFFFFU
    for _ in range(RECORD // KEY):
        crc = (
            CRC_TERMS[4][record[4]] ^ CRC_TERMS[5][record[5]] ^ CRC_TERMS[6][record[6]]
            ^ CRC_TERMS[7][record[7]] ^ CRC_TERMS[8][record[8]] ^ CRC_TERMS[9][record[9]]
            ^ CRC_TERMS[0][record[0] ^ (crc & 255)] ^ CRC_TERMS[1][record[1] ^ (crc >> 8 & 255)]
            ^ CRC_TERMS[2][record[2] ^ (crc >> 16 & 255)] ^ CRC_TERMS[3][record[3] ^ (crc >> 24)]
        )
        record += KEY
    return ~crc


cdef Py_ssize_t whole_records(bytes block) except -1:
    if len(block) % RECORD:
        raise ValueError(f"{len(block)} bytes are not a whole number of records")
    return len(block) // RECORD


def generate(uint64_t first, uint32_t count, bint binary=False):
    """The `count` records from number `first` on."""
    block = PyBytes_FromStringAndSize(NULL, <Py_ssize_t>count * RECORD)
    cdef uint8_t* out = <uint8_t*>PyBytes_AS_STRING(block)
    if binary:
        write_binary(out, first, count)
    else:
        write_ascii(out, first, count)
    return block


def checksum(bytes block not None):
    """The sum of the records' CRC-32s, which does not depend on their order."""
    cdef const uint8_t* records = block
    cdef uint64_t total = 0
    cdef Py_ssize_t i
    for i in range(whole_records(block)):
        total += record_crc(records + i * RECORD)
    return total


def survey_order(bytes block not None):
    """The index of the first record whose key is below the one before it (or None), and how many equal it."""
    cdef const uint8_t* records = block
    cdef Py_ssize_t i, descent = 0, repeats = 0
    cdef int order
    for i in range(1, whole_records(block)):
        order = memcmp(records + (i - 1) * RECORD, records + i * RECORD, KEY)
        repeats += order == 0
        if descent == 0 and order > 0:
            descent = i
    return (descent if descent else None), repeats
