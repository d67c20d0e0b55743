# The program with one more task, for tests/e2e/test_new_task.py. The task is the two C files of this
# folder, and a word in two lists of a copy of the registry. Only the files that expand those lists are
# compiled again.
NEW_TASK := $(BUILD)/new_task
NEW_TASK_SOURCES := $(wildcard tests/new_task/*.c) pipeline/config/config.c trainer/model/task.c \
	trainer/tasks/training_task.c

$(NEW_TASK)/pipeline/config/registry.h: pipeline/config/registry.h
	@mkdir -p $(@D)
	sed -e '/^#define ALL_TASKS/s/$$/ X(xor)/' -e '/^#define ALL_MODEL_TYPES/s/$$/ " mlp"/' $< >$@

$(NEW_TASK)/objects/%.o: %.c $(NEW_TASK)/pipeline/config/registry.h
	@mkdir -p $(@D)
	$(CC) -iquote $(NEW_TASK) $(LANGUAGE) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) $(CHECKS) -MMD -MP -c $< -o $@

$(BUILD)/pipeline-with-new-task: $(NEW_TASK_SOURCES:%.c=$(NEW_TASK)/objects/%.o) \
		$(call objects,$(wildcard tools/cli/*.c)) $(CORE)
	$(LINK)

test-programs: $(BUILD)/pipeline-with-new-task
-include $(NEW_TASK_SOURCES:%.c=$(NEW_TASK)/objects/%.d)
