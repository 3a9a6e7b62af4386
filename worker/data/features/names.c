/* A name is cut into words at marks, at digits, and where a capital follows a small letter. */
#include "worker/data/features/names.h"

#include "worker/data/reader/cell_text.h"

#include <ctype.h>
#include <string.h>

bool px_name_is_blank(const char *name) {
  return !*name || strncmp(name, "Unnamed: ", 9) == 0 || strncmp(name, "__index_level_", 14) == 0 ||
         strcmp(name, "...1") == 0;
}

bool px_name_numbers_rows(const char *name) {
  return strcmp(name, "X") == 0 ||
         px_field_is_among(px_span_of(name), "id,index,idx,level_0,no,#,row,rowid,row_id,rownum,"
                                             "row_num,row_nr,row_number,rownames,row.names");
}

static bool next_word(const char **name, px_span *word) {
  const unsigned char *at = (const unsigned char *)*name, *end = NULL;
  while (*at && !isalpha(*at)) at++;
  for (end = at; isalpha(*end) && (end == at || !isupper(*end) || !islower(end[-1]));) end++;
  *word = (px_span){(const char *)at, (size_t)(end - at)};
  *name = (const char *)end;
  return word->size;
}

static const char things[] =
    "user,item,movie,product,customer,cust,ad,adgroup,advertiser,campaign,creative,publisher,site,"
    "app,"
    "device,session,shop,store,seller,merchant,brand,category,article,artist,album,song,track,"
    "video,"
    "book,author,visitor,account,member,client,order,query,doc";

/* As in userid. */
static bool is_thing_and(px_span word, const char *ending) {
  const size_t size = strlen(ending);
  return word.size > size &&
         px_span_is_caseless((px_span){word.at + word.size - size, size}, ending) &&
         px_field_is_among((px_span){word.at, word.size - size}, things);
}

bool px_name_is_of_ids(const char *name) {
  static const char ids[] = "id,uid,iid,pid,uuid,guid,sku,asin,isbn,ean,upc,zip,zipcode,postcode,"
                            "postalcode,hash,code",
                    amounts[] =
                        "count,cnt,n,num,total,sum,mean,avg,per,len,length,age,size,population";
  bool says_id = false, says_amount = false;
  px_span word, last = {"", 0};
  size_t n_words = 0;
  const char *type = strrchr(name, ':'); /* RecBole writes user:token and price:float */
  for (; next_word(&name, &word); last = word, n_words++) {
    if (!n_words && px_field_is_among(word, "count,nunique,distinct,n,num")) return false;
    says_id |= px_field_is_among(word, ids) || is_thing_and(word, "id") ||
               (px_field_is_among(word, "key,sk,no,nr,number") && px_field_is_among(last, things));
    says_amount |= px_field_is_among(word, amounts);
  }
  if (type && strcmp(type, ":token") == 0) return true;
  return px_span_is_caseless(last, "id") ||
         (!says_amount && (says_id || (n_words == 1 && px_field_is_among(last, things))));
}
