/* The release. The Makefile reads it from here. */
#pragma once

#define PIPELINE_VERSION "1.0.0"
