"""What a column's name says about its numbers."""

import re

_CODE_WORDS = {"id", "key", "code", "cd", "zip", "zipcode", "postcode", "postal", "fips", "sku", "uuid", "mrn", "icd"}
_NUMBERED_THINGS = {
    *("branch", "center", "centre", "clinic", "country", "county", "department", "district", "drg", "facility"),
    *("group", "hospital", "no", "product", "provider", "region", "school", "shop", "site", "state", "store", "ward"),
}


def words_of(name: str) -> list[str]:
    """patientID and patient_id both end in id."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_named_as_code(name: str) -> bool:
    return bool(_CODE_WORDS.intersection(words_of(name)[-1:]))


def numbers_are_names(name: str) -> bool:
    """Site 12 is no more than site 11."""
    return is_named_as_code(name) or bool(_NUMBERED_THINGS.intersection(words_of(name)[-1:]))
