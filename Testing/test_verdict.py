import copy
import json
import pickle

from hypothesis import given
from hypothesis import strategies as st

from regsure import Reason, Verdict
from regsure.verdict import reason_values, reasons_from


def test_a_verdict_is_its_string():
    assert list(Verdict) == ["reliable", "check", "failed"]
    assert (f"{Verdict.CHECK}", repr([Verdict.CHECK]), json.dumps(Verdict.CHECK)) == ("check", "['check']", '"check"')


@given(st.text(min_size=1), st.text())
def test_a_reason_keeps_its_code_wherever_it_goes(code, text):
    reason = Reason(code, text)
    (stored,) = reasons_from(json.loads(json.dumps(reason_values([reason]))))
    for same in stored, copy.deepcopy(reason), pickle.loads(pickle.dumps(reason)):
        assert (same, same.code) == (text, code)
