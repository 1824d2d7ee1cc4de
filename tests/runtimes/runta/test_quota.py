from hypothesis import given
from hypothesis import strategies as st

from fhbuild.records.manifest import RuntimeSettings
from fhbuild.runtimes.runta.quota import Size, room

PUBLISHED = RuntimeSettings(kind="runta", cpus=4, memory_mib=8192, disk_size_gib=50)
sizes = st.builds(Size, st.integers(1, 16), st.sampled_from([512, 1024, 4096, 8192, 16384, 30000]))


def test_the_published_size_has_seven_slots_and_either_limit_binds():
    assert room(PUBLISHED) == 7
    assert room(PUBLISHED, [Size(3, 1024)]) == 7
    assert room(PUBLISHED, [Size(4, 1024)]) == 6
    assert room(PUBLISHED, [Size(1, 57344)]) == 0
    assert room(PUBLISHED, [Size(64, 1024)]) == 0


@given(sizes, st.lists(sizes, max_size=6))
def test_room_is_the_most_that_stays_strictly_under_both_limits(size, held):
    def fits(count):
        everything = held + [size] * count
        return sum(each.cpus for each in everything) < 32 and sum(each.memory_mib for each in everything) < 65536

    count = room(RuntimeSettings(kind="runta", cpus=size.cpus, memory_mib=size.memory_mib, disk_size_gib=50), held)
    assert count == 0 or fits(count)
    assert not fits(count + 1)
