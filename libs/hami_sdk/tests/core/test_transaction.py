"""A transaction changes cards, quotas and hosts together, and keeps all of it or none."""

import pytest

from hami_sdk.engine.ledger.transaction import Transaction
from hami_sdk.model.hosts import HostResources
from tests.support.books import Books
from tests.support.builders import gpu, nvidia_node, pod, quota


@pytest.fixture
def books():
    """It has one card, on which the owner `uid-old` holds 30000 MiB and two CPUs."""
    node = nvidia_node()
    node.status.allocatable |= {"cpu": "8", "pods": "10"}
    books = Books(node, quotas=[quota({"nvidia.com/gpumem": 35000})])
    books.run(gpu(1, 30000) | {"cpu": 2}, name="old")
    return books


def held(books):
    """Returns the memory in use by the card, by its column and by the quota, and the free thousandths of a CPU."""
    ledger = books.ledger
    row = ledger.nodes["n1"].row
    (limit,) = ledger.quotas.limits("default", books.vendors.by_word["NVIDIA"])
    return books.used("n1-0")[1], ledger.tables["NVIDIA"].used_memory[0, row], limit.used, ledger.hosts.free[0, row]


def replace_old_pod(books, transaction):
    transaction.release("uid-old")
    placement = books.start_cycle(pod(gpu(1, 20000))).best()
    transaction.book("new", placement.booking("new", HostResources(cpu=5000)))


def test_changes_show_at_once_and_are_rolled_back_without_a_commit(books):
    generation = books.ledger.generation
    with Transaction(books.ledger) as transaction:
        replace_old_pod(books, transaction)
        assert held(books) == (20000, 20000, 20000, 3000)
    assert held(books) == (30000, 30000, 30000, 6000)
    assert (list(books.ledger.charges), books.ledger.generation) == (["uid-old"], generation)


def test_an_error_rolls_back_what_came_after_the_last_commit(books):
    generation = books.ledger.generation
    with pytest.raises(ZeroDivisionError), Transaction(books.ledger) as transaction:
        replace_old_pod(books, transaction)
        transaction.commit()
        transaction.release("new")
        raise ZeroDivisionError
    assert held(books) == (20000, 20000, 20000, 3000)
    assert books.ledger.generation > generation


def test_partial_changes_are_rolled_back_and_cannot_be_committed(books):
    ledger = books.ledger
    with Transaction(ledger) as transaction:
        transaction.remove_from_cards(ledger.nodes["n1"], {"uid-old"})
        transaction.remove_from_quotas("default", {"uid-old"})
        assert held(books) == (0, 30000, 0, 6000)
        transaction.lift_quotas("default")
        assert ledger.quotas.specs == {}
        with pytest.raises(RuntimeError):
            transaction.commit()
    assert held(books) == (30000, 30000, 30000, 6000)


@pytest.mark.parametrize(
    ("change", "may_make_room"),
    [
        (lambda books: books.ledger.release("uid-old"), True),
        (lambda books: books.ledger.release("unknown"), False),
        (lambda books: books.run(gpu(1, 1000)), False),
        (lambda books: books.ledger.put_node(nvidia_node("n2")), True),
        (lambda books: books.ledger.quotas.drop("default", "quota"), True),
    ],
    ids=["a release", "a release of nothing", "a new pod", "a new node", "a dropped quota"],
)
def test_the_generation_grows_only_if_room_may_have_been_made(books, change, may_make_room):
    generation = books.ledger.generation
    change(books)
    assert (books.ledger.generation > generation) == may_make_room
