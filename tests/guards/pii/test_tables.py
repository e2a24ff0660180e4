import json
import random
import re

import pytest

from guardbus_guards import PII

from . import fuzz
from .support import bus_of, found, redacted, streamed

pytestmark = pytest.mark.anyio

FAR = "Ann Lee,1200345678,\n" * 9  # more than any other rule looks back
TABLES = [
    f"name,order,phone\n{FAR}Bo,1200345678,«4155550132»\nCy,1200345678,«4155550133»",
    f"name,order,SSN\r\n{FAR}Bo,219099998,«219099999»\r\n",
    f'"name","order","Phone Number"\n{FAR}"Lee, Bo","1200345678","«4155550132»"',
    f"name,order,homePhone2\n{FAR}Bo,,«555 0132»",
    "Contact No.;order\n" + ";1200345678\n" * 9 + "«4155550132»;1200345678",
    "name\tcell\n" + "Ann Lee\t\n" * 9 + "Bo\t«4155550132»",
    "| Order | **Mobile** |\n|---|---|\n" + "| 1200345678 | |\n" * 9 + "| 1 |   `«61234567»` |",
    f"name,order,phone_verified_at\n{FAR}Bo,1,4155550132",
    "order,phone\n1200345678,«4155550132»",
    "Your phone, please?\nSure, «4155550132»",
    "Name\tPhone\n«4155550132»",
    f"name,order,hotel\n{FAR}Bo,1,4155550132",
    f"name,order,phone\n{FAR}Bo,1,ask for 4155550132",
    f"name,order,phone\n{FAR}\nBo,1,4155550132",
    f"name,order,phone\n{FAR}Bo,1,,4155550132",
    f"name,order,mobile\n{FAR}Bo,1,4155550132 EUR",
    "name,fax,order\n" + "Bo,«4155550132»,\n" * 30 + "\nname,order,fax\n" + "Bo,4155550132,\n" * 30,
]


@pytest.mark.parametrize("marked", TABLES, ids=range(len(TABLES)))
def test_a_header_explains_the_cells_of_its_column_and_no_others(marked):
    text = re.sub("[«»]", "", marked)
    for written in (text, json.dumps(text)):
        assert [value for _, value in found(PII(), written)] == re.findall("«(.*?)»", marked)


async def test_a_streamed_table_flows_and_keeps_its_header():
    text = "name,order,phone\n" + "Ann Lee,1200345678,4155550132\n" * 50
    released, final = await streamed(bus_of(PII()), list(text))
    assert final == text.replace("4155550132", "[PHONE]")
    assert final.startswith("".join(released))
    assert "".join(released).count("[PHONE]") >= 48


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_any_streamed_table_is_a_prefix_of_the_unstreamed_one(anyio_backend):
    for seed in range(100):
        chance = random.Random(seed)
        raw = fuzz.table(chance)
        released, _ = await streamed(bus_of(PII()), fuzz.chunked(chance, raw))
        assert (await redacted(PII(), raw)).startswith("".join(released))


@pytest.mark.parametrize("quote", "'\"")
def test_a_call_with_a_string_is_no_header(quote):
    code = f"log.warn({quote}no such password file{quote})\n"
    assert PII().find(f"{code}{'user =':<{code.index('password')}}rows[0].pw_name\n") == []
