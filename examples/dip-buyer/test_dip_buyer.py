from dip_buyer import DipBuyer

from herdlab import check_archetype


def test_it_is_deterministic_and_its_orders_are_valid():
    check_archetype(DipBuyer)
