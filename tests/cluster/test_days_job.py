import addictsim


def test_a_study_over_days_runs_on_a_cluster_after_the_audit_alone(two_nodes, tmp_path):
    log, policy = addictsim.generate(users=100, days=8, session_views=4).log, "curfew:22-6+daily-limit:5"
    run = addictsim.audit(log, tmp_path / "run", timezone="UTC", quiet=True)
    addictsim.submit("whatif", run, address=two_nodes.dashboard, days=3, policies=[policy], samples=1)
    assert addictsim.Run(run.path).study.main.policies[policy].change("minutes_per_day").mean < 0
