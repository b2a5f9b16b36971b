"""Each visitor's sessions in a web server's log: runs of requests with no pause of more than half an hour.

python log_sessions.py web/access.log sessions
"""

import re
import sys
from datetime import datetime
from functools import cache

import fastmr

PAUSE = 30 * 60
REQUEST = re.compile(r'(\S+) \S+ \S+ \[([^:]+):(\d\d):(\d\d):(\d\d) (\S+)\] "\S+ (\S+)')


@cache
def midnight(day, zone):
    return int(datetime.strptime(day + zone, "%d/%b/%Y%z").timestamp())


def requests(line):
    if match := REQUEST.match(line):
        visitor, day, hour, minute, second, zone, page = match.groups()
        yield visitor, (midnight(day, zone) + 3600 * int(hour) + 60 * int(minute) + int(second), page)


def sessions_of(pair):
    visitor, visits = pair
    found = []
    for time, page in sorted(visits):
        if not found or time - found[-1][1] > PAUSE:
            found.append([time, time, 0, page])
        found[-1][1] = time
        found[-1][2] += 1
    return [f"{visitor}\t{start}\t{end - start}\t{pages}\t{first}" for start, end, pages, first in found]


def sessions(lines):
    return lines.flat_map(requests).group_by_key().flat_map(sessions_of)


if __name__ == "__main__":
    sessions(fastmr.read(sys.argv[1])).write(sys.argv[2])
