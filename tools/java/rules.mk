# The Java binding. Only these commands, and the benchmark `java`, need a JDK and Maven.
java:
	@tools/setup.sh build java
	@$(MAKE) $(SUBMAKE) all
	mvn -q -B -f bindings/java package -Dmaven.test.skip -Dpipeline.build=$(abspath $(BUILD))

test-java:
	@tools/setup.sh build java
	@$(MAKE) $(SUBMAKE) all
	tools/java/test.sh $(BUILD)

.PHONY: java test-java
