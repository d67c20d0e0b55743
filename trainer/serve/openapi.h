/* The text of openapi.json, which the server answers GET /openapi.json with. */
#pragma once

extern const char OPENAPI_DOCUMENT[];
