/* Feedline's element and argument types, numbered as in DALI. */
#ifndef DALI_CORE_DALI_DATA_TYPE_H_
#define DALI_CORE_DALI_DATA_TYPE_H_

#include <stdint.h>

#ifdef __cplusplus
#define DALI_CONSTEXPR constexpr
typedef bool daliBool;
#else
#include <stdbool.h>
#define DALI_CONSTEXPR static inline
typedef uint8_t daliBool;
#endif

/* BEGIN DECLARATIONS */
/* Tensors hold DALI_UINT8 to DALI_BOOL. The rest describe operators' arguments. */
typedef enum _DALIDataType {
  DALI_NO_TYPE = -1,
  DALI_UINT8, DALI_UINT16, DALI_UINT32, DALI_UINT64,
  DALI_INT8, DALI_INT16, DALI_INT32, DALI_INT64,
  DALI_FLOAT16, DALI_FLOAT, DALI_FLOAT64, DALI_BOOL,
  DALI_STRING, DALI_BOOL_VEC, DALI_INT_VEC, DALI_STRING_VEC, DALI_FLOAT_VEC,
  DALI_TF_FEATURE, DALI_TF_FEATURE_VEC, DALI_TF_FEATURE_DICT,
  DALI_IMAGE_TYPE, DALI_DATA_TYPE, DALI_INTERP_TYPE, DALI_TENSOR_LAYOUT, DALI_PYTHON_OBJECT,
  DALI_TENSOR_LAYOUT_VEC, DALI_DATA_TYPE_VEC, DALI_INT64_VEC,
  DALI_NUM_BUILTIN_TYPES,
  DALI_CUSTOM_TYPE_START = 1001,
  DALI_DATA_TYPE_FORCE_INT32 = 0x7fffffff
} daliDataType_t;
/* END DECLARATIONS */

/* NULL for a number that is no type. */
static inline const char *daliDataTypeName(daliDataType_t type) {
  static const char *const names[] = {
      "<no_type>", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64",
      "float16", "float", "double", "bool", "string", "list of bool", "list of int",
      "list of string", "list of float", "TFUtil::Feature", "list of TFUtil::Feature",
      "dictionary of TFUtil::Feature", "DALIImageType", "DALIDataType", "DALIInterpType",
      "TensorLayout", "Python object", "list of TensorLayout", "list of DALIDataType",
      "list of int64"};
  return type >= DALI_NO_TYPE && type < DALI_NUM_BUILTIN_TYPES ? names[type + 1] : 0;
}

DALI_CONSTEXPR bool daliDataTypeIsFloatingPoint(daliDataType_t type) {
  return type >= DALI_FLOAT16 && type <= DALI_FLOAT64;
}

DALI_CONSTEXPR bool daliDataTypeIsIntegral(daliDataType_t type) {
  return (type >= DALI_UINT8 && type <= DALI_INT64) || type == DALI_BOOL;
}

DALI_CONSTEXPR bool daliDataTypeIsSigned(daliDataType_t type) {
  return type >= DALI_INT8 && type <= DALI_FLOAT64;
}

DALI_CONSTEXPR bool daliDataTypeIsUnsigned(daliDataType_t type) {
  return daliDataTypeIsIntegral(type) && !daliDataTypeIsSigned(type);
}

DALI_CONSTEXPR bool daliDataTypeIsEnum(daliDataType_t type) {
  return type >= DALI_IMAGE_TYPE && type <= DALI_INTERP_TYPE;
}

#endif
