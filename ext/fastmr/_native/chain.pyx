"""The loop that takes an item through a dataset's neighbouring steps, and gives what is left of it to a sink.

An item travels with its place: 64 bits that follow from where it stands in the input, for `sample` and `shuffle`.
`fastmr.dataset.steps` says what each kind of step, ending and layout means.
"""

cimport cython
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc.stdint cimport int64_t, uint64_t

from fastmr._native.buffer cimport likely, unlikely
from fastmr._native.guard cimport Guard, enter, leave
from fastmr._native.streams cimport Sink, Source

import builtins
import operator
from reprlib import Repr

from xxhash import xxh3_64_intdigest

from fastmr._native.keys import Descending, encode_key
from fastmr.errors import UsageError


cdef extern from *:
    """
    static inline PyObject* call_with(PyObject* function, PyObject* item) {
        PyObject* arguments[2] = {NULL, item};
        size_t count = 1 | PY_VECTORCALL_ARGUMENTS_OFFSET;
        if (PyFunction_Check(function))
            return ((PyFunctionObject*)function)->vectorcall(function, arguments + 1, count, NULL);
        return PyObject_Vectorcall(function, arguments + 1, count, NULL);
    }
    """
    object call_with(object function, object item)

cdef enum Kind:
    MAP, FILTER, FLAT_MAP, MAP_VALUES, SAMPLE, UNION, TAKE
    PAIR, FOLD, AGGREGATE, TAG, KEEP, VALUE, LINE, FIRST, SORT, SHUFFLE, RESTORE, COUNT, TOP, REDUCE, PULL

KINDS = (
    "map filter flat_map map_values sample union take "
    "pair fold aggregate tag keep value line first sort shuffle restore count top reduce pull"
).split()

cdef enum:
    LEAST_HELD = 16  # items that are combined as objects between two flushes
    MOST_HELD = 1 << 20

cdef object MISSING = object()
cdef object get_first = operator.itemgetter(0)
_brief = Repr()
_brief.maxstring = _brief.maxother = 200
_brief.maxdict = _brief.maxtuple = _brief.maxlist = 12


cdef inline uint64_t _mixed(uint64_t place, uint64_t salt) noexcept:
    """SplitMix64's output function."""
    place += (salt + 1) * 0x9E3779B97F4A7C15ULL
    place = (place ^ place >> 30) * 0xBF58476D1CE4E5B9ULL
    place = (place ^ place >> 27) * 0x94D049BB133111EBULL
    return place ^ place >> 31


cdef inline tuple _pair(object item):
    if likely(type(item) is tuple and PyTuple_GET_SIZE(item) == 2):
        return <tuple>item
    if isinstance(item, (tuple, list)) and len(item) == 2:
        return tuple(item)
    raise UsageError("this step takes (key, value) pairs. Make them first, as with .map(lambda item: (key, item))")


cdef object _sort_key(object key):
    """Lists sort as tuples do, and only those can be keys."""
    if type(key) is list or type(key) is tuple:
        return tuple([_sort_key(part) for part in key])
    return key


def blame(error, label, item=MISSING):
    """Make the error name the step, unless it names one already."""
    if isinstance(error, Exception) and not hasattr(error, "_fastmr_step"):
        where = f"In the step {label}" + ("" if item is MISSING else f", given {_brief.repr(item)}")
        if type(error) is UsageError:
            error.args = (f"{where}: {error}",)
        else:
            error.add_note(where)
        vars(error)["_fastmr_step"] = True


@cython.final
cdef class Link:
    """One step, and the way to the next."""

    cdef Kind kind
    cdef object function, argument, label
    cdef uint64_t salt
    cdef int64_t number
    cdef double fraction
    cdef Link next

    def __init__(self, step, Link following):
        self.kind, self.function, self.argument = KINDS.index(step.kind), step.function, step.argument
        self.label, self.salt, self.next = step.label, step.salt, following
        if self.kind == SAMPLE:
            self.fraction = step.argument
        elif self.kind == TAKE or self.kind == TOP:
            self.number = step.argument


@cython.final
cdef class Chain:
    """Runs `steps`, the last of which is an ending. Without `placed`, no step looks at places.

    With the ending `pull` it is an iterator over what `draw` was given. With any other, `finish` must be called last.
    `budget` is about the most encoded bytes that are combined as objects before they go to the sink.
    """

    cdef Link first, last
    cdef Sink sink
    cdef object context, task
    cdef bint placed, stopped, folds_numbers

    # Where the items come from.
    cdef bint keyed, kept, numbered
    cdef object root, path, records, before
    cdef uint64_t origin, ordinal

    # For an error's message.
    cdef Link link
    cdef object item

    # What the ending holds.
    cdef dict totals
    cdef list best, unfinished
    cdef object held
    cdef int64_t count, room, budget

    def __init__(self, steps, layout, Sink sink, context, bint placed, int64_t budget):
        for step in reversed(steps):
            self.first = Link(step, self.first)
            self.last = self.last or self.first
        self.sink, self.context, self.task, self.placed, self.budget = sink, context, context.task, placed, budget
        self.keyed, self.kept, self.numbered, self.root = layout.keyed, layout.kept, layout.numbered, layout.root
        self.totals, self.best, self.unfinished, self.held, self.path = {}, [], [], MISSING, MISSING
        self.origin, self.room = _mixed(0, self.task), LEAST_HELD
        self.folds_numbers = any([self.last.function is fold for fold in (operator.add, builtins.min, builtins.max)])

    # The ways in.

    def map_records(self, Source source not None, Guard guard not None):
        while not self.stopped and source.advance():
            key, value = source.key, source.value
            if not enter(guard):
                guard.on_error(key, value, None)
                continue
            try:
                self.push_record(key, value)
            except BaseException as error:
                self.blame(error)
                guard.on_error(key, value, error)
            finally:
                leave(guard)

    def fold_group(self, key, values, step):
        """Go on with (key, the values folded by the step's function)."""
        cdef object function = step.function, total = MISSING
        if self.stopped:
            return
        try:
            for value in values:
                total = value if total is MISSING else function(total, value)
        except Exception as error:
            blame(error, step.label)
            raise
        self.push_result((key, total), self.place_of_key(key))

    def map_group(self, key, values, step):
        """Go on with (key, what the step's function makes of the values)."""
        if self.stopped:
            return
        try:
            result = step.function(values)
        except Exception as error:
            blame(error, step.label)
            raise
        self.push_result((key, result), self.place_of_key(key))

    def flat_map_group(self, key, values, step):
        """Go on with each item that the step's function makes of the key and its values."""
        cdef uint64_t place = self.place_of_key(key), index = 0
        try:
            for item in () if self.stopped else step.function(key, values):
                self.push_result(item, _mixed(place, index))
                index += 1
        except Exception as error:
            blame(error, step.label)
            raise

    def pass_group(self, key, values, step):
        """Go on with the items that `send` sent."""
        for value in values:
            if self.stopped:
                return
            if self.placed:
                self.push_result(value[1], value[0])
            else:
                self.push_result(value, 0)

    def shuffled_group(self, int64_t key, values, step):
        """Go on with the items that `shuffle` sent. Their random key gives them their places."""
        cdef uint64_t index = 0
        for value in values:
            if self.stopped:
                return
            self.push_result(value, _mixed(key, index))
            index += 1

    def draw(self, records, before=None):
        """Take the items from these records, or with `before` from these items, which that step makes."""
        self.records, self.before = iter(records), before
        return self

    def drain(self):
        while not self.stopped and self.advance():
            pass

    def __iter__(self):
        return self

    def __next__(self):
        while self.held is MISSING:
            if not self.advance():
                raise StopIteration
        item, self.held = self.held, MISSING
        return item

    cdef int advance(self) except -1:
        """Take one item as far as it goes. Returns 0 at the end."""
        cdef list top
        self.link = None
        try:
            if self.unfinished:
                top = self.unfinished[len(self.unfinished) - 1]
                self.link, self.item = top[0], top[1]
                item = next(top[2], MISSING)
                if item is MISSING:
                    self.unfinished.pop()
                else:
                    top[4] += 1
                    self.push(self.link.next, item, _mixed(top[3], top[4]))
                return 1
            item = next(self.records, MISSING)
            if item is MISSING:
                return 0
            if self.before is None:
                self.push_record(item[0], item[1])
            else:
                self.ordinal += 1
                self.push(self.first, item, _mixed(self.origin, self.ordinal))
            return 1
        except StopIteration as error:  # It must not pass for the end of the items.
            failure = RuntimeError("the function raised StopIteration")
            self.blame(failure)
            raise failure from error
        except Exception as error:
            if self.link is None and self.before is not None:
                blame(error, self.before.label)
            self.blame(error)
            raise

    cdef inline int push_record(self, object key, object value) except -1:
        cdef uint64_t place = self.place_of_record(key) if unlikely(self.placed) else 0
        return self.push(self.first, (key, value) if self.keyed else value, place)

    cdef int push_result(self, object item, uint64_t place) except -1:
        try:
            return self.push(self.first, item, place)
        except Exception as error:
            self.blame(error)
            raise

    cdef uint64_t place_of_record(self, object key) except? 0:
        if self.kept:
            return <uint64_t><int64_t>key
        if not self.numbered:
            self.ordinal += 1
            return _mixed(self.origin, self.ordinal)
        if self.context.path is not self.path:
            self.path = self.context.path
            self.origin = xxh3_64_intdigest((self.path or "").removeprefix(self.root).encode("utf-8", "surrogatepass"))
        return _mixed(self.origin, key)

    cdef inline uint64_t place_of_key(self, object key) except? 0:
        return xxh3_64_intdigest(encode_key(key)) if self.placed else 0

    cdef int blame(self, object error) except -1:
        if self.link is not None and not self.sink.broken:
            blame(error, self.link.label, self.item)
        return 0

    # The steps.

    cdef int push(self, Link link, object item, uint64_t place) except -1:
        while True:
            self.link, self.item = link, item
            if link.kind == MAP:
                item = call_with(link.function, item)
            elif link.kind > TAKE:
                return self.end(link, item, place)
            elif link.kind == FILTER:
                if not call_with(link.function, item):
                    return 0
            elif link.kind == FLAT_MAP:
                return self.push_each(link, item, place)
            elif link.kind == MAP_VALUES:
                key, value = _pair(item)
                item = key, link.function(value)
            elif link.kind == TAKE:
                link.number -= 1
                self.stopped = link.number <= 0
                if link.number < 0:
                    return 0
            else:
                place = _mixed(place, link.salt)
                if link.kind == SAMPLE and (place >> 11) / 9007199254740992.0 >= link.fraction:
                    return 0
            link = link.next

    cdef int push_each(self, Link link, object item, uint64_t place) except -1:
        cdef Py_ssize_t index = 0
        items = call_with(link.function, item)
        if self.last.kind == PULL:
            self.unfinished.append([link, item, iter(items), place, 0])
        elif type(items) is list and link.next.kind == MAP and link.next.next.kind == FOLD:
            self.map_and_fold(link.next, link.next.next, <list>items)
        else:
            for each in items:
                index += 1
                self.push(link.next, each, _mixed(place, index))
                if self.stopped:
                    break
                self.link, self.item = link, item
        return 0

    cdef int map_and_fold(self, Link mapping, Link folding, list items) except -1:
        """What `push` would do for each item, with less to note. So many programs count in this way."""
        cdef object function = mapping.function, item = None, pair = MISSING
        try:
            for item in items:
                pair = call_with(function, item)
                self.end(folding, pair, 0)
                pair = MISSING
        except BaseException:
            self.link, self.item = (mapping, item) if pair is MISSING else (folding, pair)
            raise
        return 0

    # The endings.

    cdef inline int end(self, Link link, object item, uint64_t place) except -1:
        if link.kind > TAG:
            return self.end_item(link, item, place)
        cdef tuple pair = _pair(item)
        key, value = <object>PyTuple_GET_ITEM(pair, 0), <object>PyTuple_GET_ITEM(pair, 1)
        if link.kind == FOLD:
            # The sink folds numbers by itself, and may have them whenever no earlier value waits here.
            if self.folds_numbers and self.count == 0 and (type(value) is int or type(value) is float):
                return self.sink.add(key, value)
        elif link.kind != AGGREGATE:
            return self.sink.add(key, (link.argument, value) if link.kind == TAG else value)
        return self.combine(link, key, value)

    cdef int combine(self, Link link, object key, object value) except -1:
        total = self.totals.get(key, MISSING)
        if total is not MISSING:
            self.totals[key] = link.function(total, value)
        else:
            self.totals[key] = value if link.kind == FOLD else link.function(link.argument(), value)
        self.count += 1
        return self.flush() if self.count >= self.room else 0

    cdef int flush(self) except -1:
        """The totals' encoded size decides how many items are combined before the next flush."""
        cdef int64_t size = getattr(self.sink, "bytes", 0)
        for pair in self.totals.items():
            self.item = pair
            self.sink.add(pair[0], pair[1])
        size = getattr(self.sink, "bytes", self.budget) - size + 16 * len(self.totals)
        self.room = max(min(self.count * self.budget // (size + 1), 4 * self.room, <int64_t>MOST_HELD), LEAST_HELD)
        self.totals, self.count = {}, 0
        return 0

    cdef int end_item(self, Link link, object item, uint64_t place) except -1:
        if link.kind == KEEP:
            return self.sink.add(<object><int64_t>place if self.placed else None, item)
        if link.kind == VALUE:
            return self.sink.add(None, item)
        if link.kind == LINE:
            if type(item) is tuple and len(<tuple>item) == 2:
                return self.sink.add(item[0], item[1])
            return self.sink.add(item, None)
        if link.kind == FIRST:
            position = <int64_t>self.task << 40 | self.sink.records
            if link.function is None:
                return self.sink.add(item, position)
            return self.sink.add(link.function(item), (position, item))
        if link.kind == SORT:  # With the task's number, equal keys can be shared among reducers.
            key = _sort_key(item if link.function is None else link.function(item))
            return self.send((Descending(key) if link.argument else key, self.task), item, place)
        if link.kind == SHUFFLE:
            return self.sink.add(<int64_t>(_mixed(place, link.salt) >> 1), item)
        if link.kind == RESTORE:
            return self.send(item[0], item[1], place)
        if link.kind == COUNT:
            self.count += 1
        elif link.kind == TOP:
            key = item if link.function is None else link.function(item)
            if self.held is MISSING or self.held < key:
                self.best.append((key, item))
                if len(self.best) > 2 * link.number:
                    self.held = self.keep_best()[link.number - 1][0]
        else:
            self.held = item if link.kind == PULL or self.held is MISSING else link.function(self.held, item)
        return 0

    cdef inline int send(self, object key, object item, uint64_t place) except -1:
        return self.sink.add(key, (place, item) if self.placed else item)

    cdef list keep_best(self):
        self.best.sort(key=get_first, reverse=True)
        del self.best[self.last.number:]
        return self.best

    def finish(self):
        """Give the sink what the ending holds."""
        cdef Kind kind = self.last.kind
        self.link, self.item = self.last, MISSING
        try:
            if kind == FOLD or kind == AGGREGATE:
                self.flush()
            elif kind == COUNT:
                self.sink.add(None, self.count)
            elif kind == TOP:
                for _key, item in self.keep_best():
                    self.sink.add(None, item)
            elif kind == REDUCE and self.held is not MISSING:
                self.sink.add(None, self.held)
        except Exception as error:
            self.blame(error)
            raise
