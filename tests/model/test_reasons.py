from lending import Lender, applicants


def test_a_notice_has_only_what_counts_against_the_applicant():
    lender, batch = Lender(applicants(5000)), applicants(2000, 1)
    scored = lender.model.predict(batch, explain=True)
    declined = scored.prediction == "yes"
    reasons = scored[[f"reason_{number}" for number in range(1, 5)]]
    effects = scored[declined].filter(like="_effect")
    assert scored.reason_1[declined].notna().all() and not (effects <= 0).any(axis=None)
    assert not (effects.diff(axis=1) > 0).any(axis=None)
    below_average = declined & ((batch.income < 49_000) | (batch.debt > 0.1))
    for column, is_bad, is_good in [
        ("income", batch.income < 49_000, batch.income > 51_000),
        ("debt", batch.debt > 0.1, batch.debt < -0.1),
    ]:
        is_named = (reasons == column).any(axis=1)
        assert is_named[declined & is_bad].all() and not is_named[below_average & is_good].any()
        assert not is_named[~declined & is_bad & ((batch.income > 51_000) | (batch.debt < -0.1))].any()
