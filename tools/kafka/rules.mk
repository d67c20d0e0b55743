$(BUILD)/mock-cluster: $(BUILD)/objects/tools/kafka/mock_cluster.o $(CORE)
	$(LINK)

test-programs: $(BUILD)/mock-cluster

run-kafka:
	@tools/setup.sh build test
	@$(MAKE) $(SUBMAKE) all $(BUILD)/mock-cluster
	tools/kafka/demo.sh $(BUILD)

# The tests on Apache Kafka. KAFKA_TESTS picks some: KAFKA_TESTS='-k recreated'
test-kafka:
	@tools/setup.sh build test kafka
	@tools/kafka/new_librdkafka.sh build/kafka/librdkafka
	@tools/kafka/install_serializers.sh build/kafka/serializers
	@$(MAKE) $(SUBMAKE) all
	PIPELINE=$(BUILD)/pipeline $(PYTHON) -m pytest -q -n 3 tests/kafka $(KAFKA_TESTS)

# SOAK has its options: SOAK='--kills 20'
soak-kafka:
	@tools/setup.sh build test kafka
	@$(MAKE) $(SUBMAKE) all
	PIPELINE=$(BUILD)/pipeline PYTHONPATH=.:tests/support $(PYTHON) tests/kafka/soak.py $(SOAK)

.PHONY: run-kafka test-kafka soak-kafka
