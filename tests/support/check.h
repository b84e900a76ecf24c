/* cmocka, with the headers that it expects before it. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>

#include "common/base.h"

#include <cmocka.h>
