# Runs deploy/slurm.sbatch on a one-node Slurm, in a network namespace that has only loopback. It needs
# root.
test-slurm:
	@tools/setup.sh build test slurm
	@$(MAKE) $(SUBMAKE) all
	PIPELINE=$(BUILD)/pipeline unshare --net --uts $(PYTHON) -m pytest -q tests/slurm $(SLURM_TESTS)

.PHONY: test-slurm
