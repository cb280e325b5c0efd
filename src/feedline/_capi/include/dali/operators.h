/* For programs that load DALI's operators. In Feedline they come with the library. */
#ifndef DALI_OPERATORS_H_
#define DALI_OPERATORS_H_

#ifdef __cplusplus
extern "C" void daliInitOperators(void);
namespace dali {
inline void InitOperatorsLib() { daliInitOperators(); }
}
#else
/* Starts the library, as any first call does. A failure is left in daliGetLastError. */
void daliInitOperators(void);
#endif

#endif
