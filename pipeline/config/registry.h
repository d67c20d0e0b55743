/* What can be chosen by name. Each word stands for a struct of functions in a file of its own, such
 * as format_vw in readers/formats/vw.c. The tables and the config's choices are made from these. */
#pragma once

/* An input goes to the first whose prefix it has, and `file` has none. */
#define ALL_SOURCES(X) X(pipe) X(synth) X(kafka) X(file)

#define ALL_FORMATS(X) \
    X(tensors) X(jsonl) X(csv) X(tsv) X(multislot) X(slot) X(libsvm) X(libffm) X(vw)

#define ALL_NETWORKS(X) X(linear) X(wide_deep) X(fm) X(deepfm) X(dcn2) X(dlrm) X(paddle_ctr)

/* The first that is wanted is taken. With none, the job is one process. */
#define ALL_BACKENDS(X) X(endpoints) X(mpi) X(children)

#define AS_CHOICE(name) #name " "
