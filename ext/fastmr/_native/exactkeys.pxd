from libc.stdint cimport uint8_t, uint64_t

from fastmr._native.buffer cimport Buffer, reserve, store_big


cdef struct Reader:
    const uint8_t* at
    const uint8_t* end


cdef int write_any_int(Buffer* out, object number) except -1
cdef int write_ratio(Buffer* out, object numerator, object denominator, bint down) except -1
cdef int write_moment(Buffer* out, uint8_t tag, object count, object attoseconds, bint down) except -1
cdef object read_any_number(Reader* reader, int size, uint8_t flip, uint8_t outer, bint negative)
cdef object read_moment(Reader* reader, int tag, uint8_t flip, uint8_t outer)
cdef object built(object build, tuple arguments)
cdef int cut_short() except -1


cdef inline int write_tagged(Buffer* out, uint8_t tag, uint64_t number) except -1:
    cdef uint8_t* to = reserve(out, 9)
    to[0] = tag
    store_big(to + 1, number)
    out.size += 9
    return 0


cdef inline void invert(Buffer* out, size_t start) noexcept:
    cdef size_t i
    for i in range(start, out.size):
        out.data[i] ^= 0xFF


cdef inline int need(Reader* reader, size_t size) except -1:
    return cut_short() if size > <size_t>(reader.end - reader.at) else 0


cdef inline uint64_t read_word(Reader* reader, int size, uint8_t flip) except? 0xDEAD:
    cdef uint64_t number = 0
    cdef int i
    need(reader, size)
    for i in range(size):
        number = number << 8 | (reader.at[i] ^ flip)
    reader.at += size
    return number
