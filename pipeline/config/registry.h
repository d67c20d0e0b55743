/* The tables of things that a config chooses by name. Each word stands for a struct of functions in
 * a file of its own, such as format_vw in readers/formats/vw.c. */
#pragma once

/* task_NAME is in trainer/model/task.h, and training_NAME in trainer/tasks/training_task.h. The
 * first is the default. `pipeline init` tries the others from the last to the first, so a task
 * whose data are easier to recognise comes later. */
#define ALL_TASKS(X) X(ctr) X(classify) X(translate) X(embed) X(mrc) X(tag)

/* An input goes to the first source whose prefix it has. `file` has no prefix. */
#define ALL_SOURCES(X) X(pipe) X(synth) X(kafka) X(frame) X(file)

#define ALL_FORMATS(X) \
    X(tensors)         \
    X(jsonl)           \
    X(csv) X(tsv) X(multislot) X(slot) X(libsvm) X(libffm) X(vw) X(avro) X(protobuf) X(tfrecord)

/* These are recognised by content, and read through the Arrow plugin. */
#define COLUMNAR_FORMATS "parquet orc arrow "

/* The other words of data.format, which only a task's own FormatList has. */
#define TASK_FORMATS "squad parallel fasttext lines conll"

#define ALL_NETWORKS(X) \
    X(linear) X(wide_deep) X(fm) X(deepfm) X(dcn2) X(dlrm) X(din) X(mmoe) X(paddle_ctr)

/* The words of model.type. Each task lists the ones that it can build. */
#define ALL_MODEL_TYPES ALL_NETWORKS(AS_CHOICE) "bert mpnet modernbert ernie_doc transformer"

/* The first backend that the config or the launcher asks for is used. With none, the job is one
 * process. */
#define ALL_BACKENDS(X) X(endpoints) X(mpi) X(children)

#define AS_CHOICE(name) #name " "
#define AS_LATER_CHOICE(name) " " #name
