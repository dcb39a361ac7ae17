"""How much of a large log its simulators rest on."""

from addictsim.basics import Record


class Sample(Record):
    """A random set of whole users, of whom the very heaviest are thinned."""

    users: int
    views: int
    log_users: int
    log_views: int

    def __str__(self) -> str:
        views = f"{self.views:,} of the log's {self.log_views:,} views"
        if self.users == self.log_users:
            return f"The simulators rest on {views}, as the heaviest users' were thinned."
        return f"The simulators rest on a random {self.users:,} of {self.log_users:,} users, with {views}."
